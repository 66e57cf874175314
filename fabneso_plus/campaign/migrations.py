"""Translate what earlier formats stored into the current format."""

from typing import Any

from fabneso_plus.campaign.record_types import list_record_types


def migrate_format_1_layout(layout: Any) -> Any:
    """Replace the Python paths that named the types of a format-1 record by their tags."""
    tags = {entry.format_1_name: entry.tag for entry in list_record_types()}

    def migrate_node(node: Any) -> Any:
        match node:
            case {"record": str(name), "fields": fields}:
                return {"record": tags.get(name, name), "fields": migrate_node(fields)}
            case dict():
                return {key: migrate_node(child) for key, child in node.items()}
            case list():
                return [migrate_node(child) for child in node]
        return node

    return migrate_node(layout)
