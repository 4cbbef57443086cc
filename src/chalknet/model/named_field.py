"""`attrs.field` for a converter that takes the field's name, so that its errors can mention it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs

if TYPE_CHECKING:
    # mypy infers a constructor's signature only from attrs' own `field`, and calls its converter
    # with one argument. Each converter therefore has a default for the name.
    from attrs import field as named_field
else:

    def named_field(*, converter, default=attrs.NOTHING):
        def convert_value(value, field):
            return converter(value, field.name)

        converter_with_field = attrs.Converter(convert_value, takes_field=True)
        return attrs.field(default=default, converter=converter_with_field)


__all__ = ["named_field"]
