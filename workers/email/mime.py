"""A notice as a mail, in text and in HTML."""

from email.header import Header
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from email.policy import compat32
from email.utils import formataddr, formatdate, make_msgid
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape

from warrener.tracking.senders import Notice
from warrener.tracking.senders.text import fit

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["fit"] = fit


def build_message(notice: Notice, sender: tuple[str, str], recipient: str) -> bytes:
    # EmailMessage would decode `=?utf-8?...?=` in a subject, which can inject line breaks.
    message = MIMEMultipart("alternative", policy=compat32.clone(linesep="\r\n"))
    message["Subject"] = _encoded(fit(notice.headline, 160))
    message["From"] = formataddr(sender)
    message["To"] = recipient
    message["Date"] = formatdate(usegmt=True)
    message["Message-ID"] = make_msgid(domain=sender[1].rpartition("@")[2])
    message["Auto-Submitted"] = "auto-generated"
    if notice.unsubscribe:
        message["List-Unsubscribe"] = f"<{notice.unsubscribe.url}>"
    for kind, template in (("plain", "notice.txt"), ("html", "notice.html")):
        text = _templates.get_template(template).render(notice=notice)
        message.attach(MIMEText(text, kind, "utf-8"))
    return message.as_bytes()


def _encoded(subject: str) -> str:
    charset = "us-ascii" if subject.isascii() and "=?" not in subject else "utf-8"
    return Header(subject, charset, header_name="Subject").encode()
