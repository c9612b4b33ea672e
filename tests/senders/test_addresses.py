"""Addresses are only classified here. Nothing connects to them."""

import pytest

from warrener import SettingError
from warrener.tracking.senders.addresses import AllowList

NOT_PUBLIC = """
    127.0.0.1 127.255.0.9 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1
    169.254.169.254 100.64.0.1 100.100.100.200 168.63.129.16 192.0.0.192 192.0.2.1 198.18.0.1
    224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1 fe80::1%eth0 fc00::1 fd00:ec2::254 fec0::1
    ff0e::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::127.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1
    2002:7f00:1:: 2001::1 2001:db8::1 127.1 2130706433 0x7f.0.0.1 0177.0.0.1
"""
PUBLIC = "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1111 ::ffff:8.8.8.8 64:ff9b::8.8.8.8"


def test_only_public_addresses_are_allowed_by_default():
    addresses = (NOT_PUBLIC + PUBLIC).split()
    assert list(filter(AllowList({}).allows, addresses)) == PUBLIC.split()


def test_the_setting_allows_what_it_lists_and_no_more():
    allowed = AllowList({"WEBHOOK_ALLOWED_HOSTS": "10.1.0.0/16, ::1 Chat.internal"})
    candidates = ["10.1.2.3", "::ffff:10.1.2.3", "::1", "10.2.0.1", "127.0.0.1"]
    assert list(filter(allowed.allows, candidates)) == candidates[:3]
    assert allowed.names == {"chat.internal"}


@pytest.mark.parametrize("item", ["http://chat", "chat:8065", "10.1.2.3/16", "*", "10.1"])
def test_a_wrong_item_is_refused_at_the_start(item):
    with pytest.raises(SettingError, match="WEBHOOK_ALLOWED_HOSTS"):
        AllowList({"WEBHOOK_ALLOWED_HOSTS": item})
