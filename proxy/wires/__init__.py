"""All that differs between the request formats. Nothing outside this folder knows which one it has."""

from proxy.wires.chat import Chat
from proxy.wires.embeddings import Embeddings
from proxy.wires.messages import Messages
from proxy.wires.responses import Responses
from proxy.wires.wire import Wire

CHAT, RESPONSES, MESSAGES, EMBEDDINGS = Chat(), Responses(), Messages(), Embeddings()
WIRES: tuple[Wire, ...] = (CHAT, RESPONSES, MESSAGES, EMBEDDINGS)
