"""Whose rows a file holds, where no column says so. A name is the user only where nothing else could be."""

import re
from urllib.parse import unquote

from ..errors import MobilityError
from .layouts import Layout, comparable
from .part import Part
from .settings import InputSettings

# Columns that a phone or a logger writes about a fix or a visit. Any other could be the user.
_MEASURED = re.compile(
    r"(?!.*(id|key|code|hash|no|number)$)(|z|alt|ele|index|unnamed\d+|(place|venue)name|(local|utc|gps)?(date|day).*"
    r"|.*(altitude|elevation|height|speed|velocity|bearing|heading|course|direction|accuracy|[hvp]dop|sat(s|ellites)"
    r"|provider|battery|state$|status|type$|mode$|activity|time|hour|duration|distance|occup|source$|note|comment|geom).*)"
)
_NOT_A_PERSON = re.compile(
    r"(?i)^(part|chunk|data|batch|export|file|split|week|wk|day|month|year|q)[-_ ]?\d|=|\(\d+\)$|\bcopy\b"
    r"|^(train|test|val|valid|validation|raw|data|gps|android|ios|old|new)$"
    r"|(?<![a-z])(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    r"|nov(ember)?|dec(ember)?|(mon|tues|wednes|thurs|fri|satur|sun)day)(?![a-z])"
    r"|^(19|20)\d\d$|(?<!\d)(19|20)\d\d[-_.]?(0[1-9]|1[0-2]|[qw]\d)|\d\d?[-_.]\d\d?[-_.](19|20)\d\d"
)
_RANDOM_ID = re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,}")


def users_in_paths(parts: list[Part], layout: Layout, settings: InputSettings) -> list[str | None]:
    """For each part, the user that its path names, or None if its rows do."""
    users: list[str | None] = []
    by_name: list[tuple[Part, str]] = []
    for part in parts:
        file, user = part.file, None
        if layout.owner and layout.owner not in part.columns:
            keys = dict(re.findall(r"([^/=]+)=([^/]*)(?=/)", file.path))
            folder = file.relative.split("/")[0] if "/" in file.relative else None
            if keys and (at := layout.match(list(keys), settings.columns).get(layout.owner)) is not None:
                user = unquote(list(keys.values())[at])
            elif settings.user_from:
                user = file.stem if settings.user_from == "file" else folder or file.uri.split("/")[-2]
            else:
                by_name.append((part, user := folder or file.stem))
        users.append(user)
    names = {name for _, name in by_name}
    for part, name in by_name:
        whose = str(layout.owner).removesuffix("_id")
        if doubt := _doubt(part, name, whose, len(names), len(by_name), len(parts)):
            raise MobilityError(
                f"{part.file.uri} has no column for {layout.owner}, and {doubt}. Name the column in "
                f"input.columns.{layout.owner}, or set input.user_from to file or folder if that name is the {whose}."
            )
    return users


def _doubt(part: Part, name: str, whose: str, names: int, unnamed: int, total: int) -> str | None:
    unread = (column for at, column in enumerate(part.header) if at not in part.columns.values())
    if could_be := [column for column in unread if not _MEASURED.fullmatch(comparable(column))]:
        return f"it could be {' or '.join(map(repr, could_be[:8]))}"
    if unnamed < total:
        return "other files have one"
    # A GPX file is one person's, but several side by side may be one person's or many people's.
    if part.file.format == ".gpx" and total == 1:
        return None
    is_clear = "/" in part.file.relative if part.file.format == ".gpx" else names > 1
    if not is_clear or (_NOT_A_PERSON.search(name) and not _RANDOM_ID.fullmatch(name)):
        return f"{name!r} may not be a {'person' if whose == 'user' else whose}"
    return None
