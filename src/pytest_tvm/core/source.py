"""Where in TVM's Python source a fault is to be sought."""

from msgspec import Struct, structs


class Place(Struct, frozen=True):
    #: From the folder of the `tvm` package.
    file: str
    line: int
    function: str


class Source(Struct, frozen=True):
    """The code that one fault goes through."""

    #: By ONNX operator, the method that converts it at the model's opset.
    converters: dict[str, Place] = {}
    #: What reads the model's inputs, if their declarations are the trouble.
    declarations: Place | None = None
    #: By Relax operator, what lowers those that the culprit is imported as.
    legalizations: dict[str, Place] = {}
    #: The statements that were running when TVM raised, the outermost first.
    raised: tuple[Place, ...] = ()

    def or_lowered_as(self, other: "Source") -> "Source":
        """With the other's legalizations if it has none, since a large model's are not sought."""
        return structs.replace(self, legalizations=self.legalizations or other.legalizations)

    @property
    def places(self) -> list[Place]:
        every = *self.converters.values(), self.declarations, *self.legalizations.values()
        return list(dict.fromkeys(filter(None, (*every, *self.raised))))
