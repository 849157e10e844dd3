"""pygls's protocol, with leaflint's own request, and the error responses that pygls leaves out."""

from __future__ import annotations

from contextlib import suppress
from enum import Enum
from typing import Any

import attrs
from cattrs import Converter
from lsprotocol import types
from pygls.exceptions import JsonRpcException, JsonRpcInvalidParams, JsonRpcInvalidRequest
from pygls.protocol import LanguageServerProtocol, default_converter
from pygls.protocol.json_rpc import RPCMessage, RPCRequest

GRAPH = "leaflint/graph"


@attrs.define
class _GraphRequest:
    id: int | str
    params: types.TextDocumentPositionParams
    method: str
    jsonrpc: str


def lenient_converter() -> Converter:
    """LSP lets an editor send a value that an enumeration does not have yet. Such a value is kept as it is."""

    def member(value: object, kind: type[Enum]) -> object:
        with suppress(ValueError):
            return kind(value)
        return value

    converter: Converter = default_converter()  # type: ignore[no-untyped-call]
    for kind in vars(types).values():
        if isinstance(kind, type) and issubclass(kind, Enum):
            converter.register_structure_hook(kind, member)
    return converter


class Protocol(LanguageServerProtocol):
    def get_message_type(self, method: str) -> type[Any] | None:
        return _GraphRequest if method == GRAPH else super().get_message_type(method)

    def structure_message(self, data: dict[str, Any]) -> Any:
        try:
            return super().structure_message(data)
        except JsonRpcException:
            if "id" in data and "method" in data:
                self._refuse(data["id"], JsonRpcInvalidParams(f"invalid parameters for {data['method']}"))
            raise

    def handle_message(self, message: RPCMessage) -> None:
        if self._shutdown and isinstance(message, RPCRequest):
            self._refuse(message.id, JsonRpcInvalidRequest("the server has been shut down"))
        else:
            super().handle_message(message)

    def _refuse(self, request: int | str, error: JsonRpcException) -> None:
        self._send_response(request, error=error.to_response_error())
