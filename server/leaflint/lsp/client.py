"""What the editor can do. Every capability is optional."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import Any

from lsprotocol import types
from pygls.capabilities import ServerCapabilitiesBuilder

from leaflint.lsp.text import Encoding


@dataclass(frozen=True, slots=True)
class Client:
    encoding: Encoding
    related_information: bool
    code_links: bool
    markdown_hover: bool
    needs_commands: bool
    """It knows no code actions that carry their own edit, but applies an edit when asked to."""
    versioned_edits: bool
    creates_files: bool
    answers_configuration: bool
    registers_configuration: bool
    watches_files: bool
    refreshes_hints: bool
    refreshes_lenses: bool
    shows_documents: bool
    shows_status: bool
    """It takes leaflint's own notifications."""
    audits: bool
    """It has the command `leaflint.audit`."""

    @classmethod
    def of(cls, capabilities: types.ClientCapabilities) -> Client:
        def has(name: str) -> Any:
            return reduce(lambda group, key: group and getattr(group, key), name.split("."), capabilities)

        experimental = capabilities.experimental
        return cls(
            encoding=Encoding(ServerCapabilitiesBuilder.choose_position_encoding(capabilities)),
            related_information=bool(has("text_document.publish_diagnostics.related_information")),
            code_links=bool(has("text_document.publish_diagnostics.code_description_support")),
            markdown_hover=types.MarkupKind.Markdown in (has("text_document.hover.content_format") or ()),
            needs_commands=bool(has("workspace.apply_edit"))
            and not has("text_document.code_action.code_action_literal_support"),
            versioned_edits=bool(has("workspace.workspace_edit.document_changes")),
            creates_files="create" in (has("workspace.workspace_edit.resource_operations") or ()),
            answers_configuration=bool(has("workspace.configuration")),
            registers_configuration=bool(has("workspace.did_change_configuration.dynamic_registration")),
            watches_files=bool(has("workspace.did_change_watched_files.dynamic_registration")),
            refreshes_hints=bool(has("workspace.inlay_hint.refresh_support")),
            refreshes_lenses=bool(has("workspace.code_lens.refresh_support")),
            shows_documents=bool(has("window.show_document.support")),
            shows_status=isinstance(experimental, dict) and experimental.get("leaflintStatus") is True,
            audits=isinstance(experimental, dict) and experimental.get("leaflintAudit") is True,
        )
