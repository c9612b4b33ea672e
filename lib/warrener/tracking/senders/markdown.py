"""A notice as one Markdown message, in a chat service's own dialect."""

from collections.abc import Iterator

import msgspec

from warrener.tracking.senders.notice import ErrorSummary, Link, Notice
from warrener.tracking.senders.text import Escape, code_block, counted, fit, units

LIMIT = 4000  # Telegram takes 4,096 units, and Loop at least 4,000

_FOOTER_LENGTH = 40


class Markdown(msgspec.Struct, frozen=True):
    escape: Escape
    title: str
    """A format string for an error's escaped title."""

    def render(self, notice: Notice) -> str:
        """Drop whole errors to fit the limit, so that no markup is split."""
        parts = [fit(text, 600, self.escape) for text in (notice.subject, *notice.paragraphs)]
        if notice.link:
            parts.append(_link(notice.link))
        for shown, error in enumerate(notice.errors):
            part = self._line(error) if notice.is_list else "\n".join(self._lines(error))
            if units("\n\n".join([*parts, part])) > LIMIT - _FOOTER_LENGTH:
                parts.append(f"And {counted(len(notice.errors) - shown, 'more error')}.")
                break
            parts.append(part)
        return "\n\n".join(parts)

    def _line(self, error: ErrorSummary) -> str:
        return self.title.format(fit(error.title, 100, self.escape))

    def _lines(self, error: ErrorSummary) -> Iterator[str]:
        yield self.title.format(fit(error.title, 800, self.escape))
        if error.place:
            yield fit(error.place, 300, self.escape)
        if error.source:
            yield code_block(error.source)
        yield error.counts
        if error.link:
            yield _link(error.link)


def _link(link: Link) -> str:
    return f"[{link.label}]({link.url})"
