"""Sending a mail through the SMTP server.

Errors give the server's code but not its message, which may quote the mail or the login.
"""

import asyncio
import ssl
from contextlib import suppress

import aiosmtplib

from warrener import NonCriticalError, SettingError, WarrenerError
from warrener.env import Env
from warrener.tracking.senders import UnavailableError
from warrener.tracking.senders.text import fit

from .addresses import bare_address

TIMEOUT = 30  # seconds for one mail

_STARTTLS_PORTS = (25, 587, 2525)


class Smtp:
    def __init__(self, env: Env) -> None:
        self._host = env.require("SMTP_HOST").strip()
        self._port = env.integer("SMTP_PORT", 465, minimum=1)
        if self._port > 65535:
            raise SettingError(f"SMTP_PORT must be at most 65535, not {self._port}.")
        usual = "starttls" if self._port in _STARTTLS_PORTS else "tls"
        self._security = env.choice("SMTP_SECURITY", ("tls", "starttls", "none"), usual)
        self._username = env.get("SMTP_USERNAME") or None
        self._password = env.require("SMTP_PASSWORD") if self._username else None
        try:
            self._tls = ssl.create_default_context(cafile=env.get("SMTP_CA_FILE") or None)
        except OSError:
            raise SettingError("SMTP_CA_FILE must name a readable PEM file.") from None
        address = bare_address(env.get("SMTP_SENDER_ADDRESS") or self._username or "")
        if address is None:
            raise SettingError("SMTP_SENDER_ADDRESS must be the address that mail comes from.")
        self.sender = fit(env.get("SMTP_SENDER_NAME") or "Warrener", 100), address

    async def send(self, message: bytes, recipient: str) -> None:
        client = aiosmtplib.SMTP(
            hostname=self._host,
            port=self._port,
            username=self._username,
            password=self._password,
            use_tls=self._security == "tls",
            start_tls=self._security == "starttls",
            tls_context=self._tls,
        )
        try:
            async with asyncio.timeout(TIMEOUT):
                await client.connect()
                await client.sendmail(self.sender[1], [recipient], message)
            with suppress(aiosmtplib.SMTPException, OSError):  # the mail is already accepted
                await client.quit(timeout=1)
        except (aiosmtplib.SMTPException, OSError) as error:
            raise _explain(error) from None
        finally:
            client.close()


def _explain(error: Exception) -> WarrenerError:
    match error:
        case aiosmtplib.SMTPRecipientsRefused(recipients=[refusal, *_]):
            return _refusal(refusal.code, "the recipient")
        case aiosmtplib.SMTPAuthenticationError(code=code):
            return _refusal(code, "the login in SMTP_USERNAME and SMTP_PASSWORD")
        case aiosmtplib.SMTPSenderRefused(code=code):
            return _refusal(code, "SMTP_SENDER_ADDRESS, or wants a login")
        case aiosmtplib.SMTPResponseException(code=code):
            return _refusal(code, "the mail")
        case ssl.SSLError() | Exception(__cause__=ssl.SSLError()):
            return UnavailableError(
                "TLS with the mail server failed; check SMTP_SECURITY and SMTP_CA_FILE"
            )
        case OSError():
            return UnavailableError(
                f"cannot reach the mail server at SMTP_HOST and SMTP_PORT: {type(error).__name__}"
            )
    return NonCriticalError(
        "the mail server lacks the STARTTLS or the login that SMTP_SECURITY and SMTP_USERNAME need"
    )


def _refusal(code: int, what: str) -> WarrenerError:
    """In SMTP a 5xx code is permanent, and a 4xx code is temporary."""
    kind = NonCriticalError if 500 <= code < 600 else UnavailableError
    return kind(f"the mail server refused {what} (code {code})")
