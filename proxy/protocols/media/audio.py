"""Speech from text, and text from speech."""

import io
import math

from proxy.core.refusal import invalid
from proxy.core.request import Block, RequestInfo
from proxy.core.response import ResponseInfo, Usage
from proxy.protocols.body import Body, Json
from proxy.protocols.fields import count_at, object_at, text_at, typed
from proxy.protocols.form import Form
from proxy.protocols.media.base import MediaProtocol, prompt_tokens

# The usual figures are for a reply that reports no usage. The others are for the hold.
USUAL_TOKENS_PER_SECOND, MOST_TOKENS_PER_SECOND = 20, 32  # of audio
USUAL_WRITTEN_PER_SECOND, MOST_WRITTEN_PER_SECOND = 3, 20  # tokens of a transcript
USUAL_BYTES_PER_SECOND, LEAST_BYTES_PER_SECOND = 15, 2  # of text that is read aloud; digits are the slowest
SPARE_OUTPUT_TOKENS = 500
SLOWEST_SPEED = 0.25
ASSUMED_BITS_PER_SECOND = 32_000  # of audio whose length can't be read
LEAST_BITS_PER_SECOND = 2000  # of any audio, whatever its header says
MOST_COMPRESSED_BITS_PER_SECOND = 400_000  # a file with more may be longer than its header says
MAX_HEADER_READS = 50_000  # a damaged file can make the reader step through every byte
_STREAM_STARTS = (b"OggS\x00\x02", b"fLaC\x00\x00\x00\x22")  # in joined files, the length is that of one only


class _Audio(MediaProtocol):
    def is_opaque(self, content_type: str) -> bool:
        return content_type not in ("application/json", "text/event-stream")

    def read_reply(self, reply: Json, response_info: ResponseInfo) -> None:
        response_info.failed |= bool(reply.get("error"))
        usage = object_at(reply, "usage")
        input_tokens, output_tokens = count_at(usage, "input_tokens"), count_at(usage, "output_tokens")
        if input_tokens:
            response_info.usages, response_info.usage_is_final = [self._usage(usage, input_tokens, output_tokens)], True
        elif seconds := _seconds_at(usage, "seconds") or _seconds_at(reply, "duration"):
            response_info.usages = [Usage(quantities={"seconds": seconds})]

    def read_event(self, event: Json, response_info: ResponseInfo) -> bool:
        self.read_reply(event, response_info)
        response_info.finished |= text_at(event, "type").endswith(".done")
        return False

    def _usage(self, usage: Json, input_tokens: int, output_tokens: int) -> Usage:
        return Usage(input_tokens, output_tokens, audio_output_tokens=output_tokens)


class Speech(_Audio):
    path = "/audio/speech"
    operation = "speech"
    prompt_keys = ("input", "instructions")

    def _read(self, fields: Json, info: RequestInfo) -> None:
        if (text := typed(fields, "input", str)) is None:
            raise invalid("`input` is required.")
        speed = 1 if fields.get("speed") is None else fields["speed"]
        if type(speed) not in (int, float) or speed < SLOWEST_SPEED:
            raise invalid(f"`speed` must be a number of at least {SLOWEST_SPEED}.")
        info.stream, info.audio = fields.get("stream_format") == "sse", True
        info.units = {"characters": len(text)}
        length = len(text.encode(errors="replace")) * USUAL_TOKENS_PER_SECOND / min(speed, 1)
        info.fixed_output_tokens = math.ceil(length / LEAST_BYTES_PER_SECOND) + SPARE_OUTPUT_TOKENS
        spoken = math.ceil(length / USUAL_BYTES_PER_SECOND)
        info.assumed = Usage(prompt_tokens(info), spoken, audio_output_tokens=spoken, quantities=info.units)


class Transcription(_Audio):
    path = "/audio/transcriptions"
    operation = "transcription"
    prompt_keys = ("prompt",)
    binary_keys = ("file", "known_speaker_references")

    def _read(self, fields: Json, info: RequestInfo) -> None:
        info.audio = True

    def _read_media(self, body: Body, info: RequestInfo) -> None:
        if not isinstance(body, Form) or len(body.files()) != 1:
            raise invalid("Send a multipart form with one `file`.")
        audio = bytes(body.files()[0][1])
        if (length := _length_of(audio)) is None:
            length = len(audio) * 8 / ASSUMED_BITS_PER_SECOND
            info.hidden.append("audio whose length can't be read")
        seconds = math.ceil(length)
        most = (
            seconds + 1 + 10 * len(body.fields.get("known_speaker_references[]", ()))
        )  # a speaker's sample has up to 10 s
        info.blocks.append(Block("user", 0, "", media_tokens=most * MOST_TOKENS_PER_SECOND))
        info.units = {"seconds": most}
        info.unproven_units = {"seconds": max(most, len(audio) * 8 // LEAST_BITS_PER_SECOND)}
        info.fixed_output_tokens = most * MOST_WRITTEN_PER_SECOND + SPARE_OUTPUT_TOKENS
        heard, written = seconds * USUAL_TOKENS_PER_SECOND, seconds * USUAL_WRITTEN_PER_SECOND
        info.assumed = Usage(
            prompt_tokens(info) + heard, written, audio_input_tokens=heard, quantities={"seconds": seconds}
        )

    def _usage(self, usage: Json, input_tokens: int, output_tokens: int) -> Usage:
        text_tokens = count_at(object_at(usage, "input_token_details"), "text_tokens")
        return Usage(input_tokens, output_tokens, audio_input_tokens=max(0, input_tokens - text_tokens))


class _LimitedFile(io.BytesIO):
    _reads = 0

    def read(self, size: int | None = -1) -> bytes:
        self._reads += 1
        if self._reads > MAX_HEADER_READS:
            raise ValueError("too many reads")
        return super().read(size)


def _length_of(audio: bytes) -> float | None:
    """Return the length in seconds, unless the header gives none or the file is too large for it."""
    from tinytag import TinyTag, TinyTagException  # most processes never see a sound

    if any(audio.startswith(start) and audio.find(start, 1) > 0 for start in _STREAM_STARTS):
        return None
    try:
        tag = TinyTag.get(file_obj=_LimitedFile(audio), tags=False)
    except TinyTagException:
        return None
    if not tag.duration or not tag.bitrate:
        return None
    bits = len(audio) * 8
    most_rate = tag.bitrate * 1000 if tag.is_lossless else min(tag.bitrate * 1000, MOST_COMPRESSED_BITS_PER_SECOND)
    return tag.duration if bits / most_rate <= tag.duration * 1.02 + 1 else None


def _seconds_at(node: Json, key: str) -> int:
    whole = count_at(node, key)
    return whole + (type(node.get(key)) is float and node[key] > whole)
