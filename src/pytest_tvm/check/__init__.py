"""One case to one outcome: opset, shapes, inputs and comparison."""
