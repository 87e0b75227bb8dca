"""Exports of pretrained transformers that TVM refuses as they are, cut to a few layers."""


def t5_encoder(path, layers):
    import torch
    import transformers

    model = transformers.T5EncoderModel.from_pretrained("google-t5/t5-small", num_layers=layers)
    ids, axes = torch.ones(2, 9, dtype=torch.long), {0: "batch", 1: "seq"}
    mask, inputs = torch.arange(9) < torch.tensor([[9], [6]]), ["input_ids", "attention_mask"]
    torch.onnx.export(
        _calling(model, lambda ids, mask: model(ids, mask).last_hidden_state),
        (ids, mask.long()),
        path,
        dynamo=False,
        opset_version=17,
        input_names=inputs,
        output_names=["hidden"],
        dynamic_axes=dict.fromkeys([*inputs, "hidden"], axes),
    )


def dinov2(path):
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small", num_hidden_layers=2)
    torch.onnx.export(
        _calling(model, lambda pixels: model(pixels).last_hidden_state),
        (torch.zeros(2, 3, 224, 280),),
        path,
        dynamo=True,
        input_names=["pixel_values"],
        output_names=["hidden"],
        dynamic_shapes=(({0: "batch", 2: "height", 3: "width"},),),
    )


def _calling(model, function):
    """A module that holds the model's weights, and whose forward is that function."""
    import torch

    class Calling(torch.nn.Module):
        def forward(self, *values):
            return function(*values)

    module = Calling()
    module.m = model
    return module.eval()
