"""A multipart form, as pictures and audio are uploaded.

Only the strict form is accepted, so that the provider cannot find a field in it that the proxy did not see.
"""

from email.message import Message
from email.parser import BytesHeaderParser
from email.utils import collapse_rfc2231_value
from typing import NamedTuple

from proxy.core.refusal import RefusedError, invalid
from proxy.protocols.body import Body, Json
from proxy.protocols.fields import parse_object

MAX_PARTS, MAX_HEADER_BYTES, MAX_FIELD_BYTES = 500, 4096, 4 << 20
_TYPED_FIELDS = ("stream", "n", "partial_images", "frame_count")  # these are read as a JSON body has them
_PLAIN_ENCODINGS = (None, "binary", "8bit", "7bit")


class Part(NamedTuple):
    name: str
    is_file: bool
    start: int  # of its content, in the body
    end: int


class Form(Body):
    """`fields` has the text parts. A name that ends in `[]` has a list."""

    __slots__ = ("_delimiter", "_parts")

    def __init__(self, raw: bytes, content_type: str) -> None:
        header = Message()
        header["Content-Type"] = content_type
        if not (boundary := header.get_boundary()) or not boundary.isascii():
            raise invalid("The Content-Type of a multipart form must name its `boundary`.")
        self.raw, self.bookmark, self.fields, self.history_span = raw, None, {}, slice(0, 0)
        self._delimiter = f"--{boundary}".encode()
        self._parts = _split(raw, self._delimiter)
        for part in self._parts:
            if not part.is_file:
                self._add_field(part)

    def files(self) -> list[tuple[str, memoryview]]:
        return [(part.name, memoryview(self.raw)[part.start : part.end]) for part in self._parts if part.is_file]

    def render(self, fields: Json) -> bytes:
        """Only the model of a form is ever changed."""
        if fields["model"] == self.fields.get("model"):
            return self.raw
        model = str(fields["model"]).encode()
        if old := next((part for part in self._parts if part.name == "model"), None):
            return b"".join([self.raw[: old.start], model, memoryview(self.raw)[old.end :]])
        return b'%s\r\nContent-Disposition: form-data; name="model"\r\n\r\n%s\r\n%s' % (
            self._delimiter,
            model,
            self.raw,
        )

    def _add_field(self, part: Part) -> None:
        if part.end - part.start > MAX_FIELD_BYTES:
            raise RefusedError("request_too_large", f"A form's text field may have {MAX_FIELD_BYTES >> 20} MiB.")
        text = self.raw[part.start : part.end].decode(errors="replace")
        if part.name.endswith("[]"):
            self.fields.setdefault(part.name, []).append(text)
        elif part.name in self.fields:
            raise invalid(f"The form repeats the field {part.name[:50]!r}.")
        elif part.name in _TYPED_FIELDS:
            self.fields[part.name] = parse_object(b'{"value":%s}' % text.lower().encode()).get("value", text)
        else:
            self.fields[part.name] = text


def _split(raw: bytes, delimiter: bytes) -> list[Part]:
    if not raw.startswith(delimiter):
        raise _malformed("it does not begin with its boundary")
    parts: list[Part] = []
    at = len(delimiter)
    while raw.startswith(b"\r\n", at):
        if len(parts) == MAX_PARTS:
            raise RefusedError("request_too_large", f"A form may have {MAX_PARTS} parts. Send fewer.")
        following = raw.find(delimiter, at)
        if following < 0 or raw[following - 2 : following] != b"\r\n":
            raise _malformed("a part does not end with a line that holds the boundary")
        blank_line = raw.find(b"\r\n\r\n", at, min(following - 2, at + MAX_HEADER_BYTES))
        if blank_line < 0:
            raise _malformed(f"a part's headers do not end within {MAX_HEADER_BYTES} bytes")
        parts.append(Part(*_described(raw[at + 2 : blank_line]), blank_line + 4, following - 2))
        at = following + len(delimiter)
    if raw[at : at + 5] not in (b"--", b"--\r\n"):
        raise _malformed("it does not end with its closing boundary")
    return parts


def _described(head: bytes) -> tuple[str, bool]:
    """Return a part's name, and whether it is a file."""
    headers = BytesHeaderParser().parsebytes(head)
    parameters = headers.get_params([], "Content-Disposition")
    names = [collapse_rfc2231_value(value) for key, value in parameters if key == "name"]
    if len(names) != 1 or len(headers.get_all("Content-Disposition", [])) != 1 or headers.get_payload():
        raise _malformed("each part needs one Content-Disposition with one name")
    if headers["Content-Transfer-Encoding"] not in _PLAIN_ENCODINGS:
        raise _malformed("a part has a Content-Transfer-Encoding")
    return names[0], any(key == "filename" for key, _ in parameters)


def _malformed(cause: str) -> RefusedError:
    return invalid(f"The body is not a valid multipart form: {cause}.")
