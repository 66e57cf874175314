"""A typed section of config.yml that also retains its settings as the user wrote them."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import ModelWrapValidatorHandler, PrivateAttr, model_validator

from fabneso_plus.io.yaml_config import Section


class WrittenSection(Section):
    """Request identities hash `written_settings`, so a new field does not change stored ones."""

    _written_settings: dict[str, Any] = PrivateAttr(default_factory=dict)

    @model_validator(mode="wrap")
    @classmethod
    def _retain_settings(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        section = handler(data)
        if isinstance(data, Mapping):
            section._written_settings = dict(data)
        return section

    @property
    def written_settings(self) -> dict[str, Any]:
        return self._written_settings

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        section = super().model_copy(update=update, deep=deep)
        section._written_settings = self._written_settings | dict(update or {})
        return section
