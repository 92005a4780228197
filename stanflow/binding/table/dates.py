"""Reading dates in the common written forms, such as 31/01/2024 and Jan 31, 2024."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime

_FORMS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"),
)


def read_dates(labels: Collection[str]) -> dict[str, datetime] | None:
    """The day of each label, if all are dates in one form and can be read in only one way.

    `01/02/2024` alone has two readings. Beside `31/01/2024` it has one.
    """
    readings = []
    for form in _FORMS:
        with suppress(ValueError):
            readings.append(
                {text: datetime.strptime(re.sub(r"[-/., ]+", " ", text), form) for text in labels}
            )
    return readings[0] if readings and all(other == readings[0] for other in readings) else None
