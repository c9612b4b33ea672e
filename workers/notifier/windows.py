"""Counting occurrences in Redis: a whole batch in one atomic call."""

from typing import NamedTuple

from redis.asyncio import Redis

from .rules import AlertRule

# A window is a hash in Hawk's format, so either notifier can continue the other's count. Each
# message also leaves a mark that holds its result. A redelivered message gets that result again, so
# it is not counted twice, and an alert that was not yet sent is not lost.
_COUNT = """
local MINUTE, DAY = 60000, 86400000
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function whole(number) return string.format('%.0f', number) end
local crossings = {}

for i = 1, #KEYS / 2 do
    local window, mark = KEYS[2 * i - 1], KEYS[2 * i]
    local result = redis.call('GET', mark)
    if not result then
        local count = tonumber(ARGV[3 * i - 2])
        local threshold, period = tonumber(ARGV[3 * i - 1]), tonumber(ARGV[3 * i])
        local state = redis.call('HMGET', window, 'timestamp', 'eventsCount')
        local before = tonumber(state[2] or 0)
        if not state[1] or now >= tonumber(state[1]) + period then
            before = 0
            redis.call('HSET', window, 'timestamp', whole(now))
            redis.call('PEXPIRE', window, whole(period))
        end
        redis.call('HSET', window, 'eventsCount', whole(before + count))

        -- Most marks are past the threshold and cannot change this window, so they expire soon.
        local keep = 15 * MINUTE
        result = 'counted'
        if before + count < threshold then
            keep = math.max(period, DAY)
        elseif before < threshold then
            result, keep = 'crossed', math.max(period, 7 * DAY)
        end
        redis.call('SET', mark, result, 'PX', whole(keep))
    end
    if result == 'crossed' then crossings[#crossings + 1] = i - 1 end
end
return crossings
"""


class Increment(NamedTuple):
    """What one message adds to one rule's count of one group."""

    project_id: str
    rule: AlertRule
    group_hash: str
    message_key: str
    occurrences: int


async def count(redis: Redis, increments: list[Increment]) -> list[int]:
    """Apply the increments, and return the indexes of those that cross their rule's threshold."""
    if not increments:
        return []
    keys: list[str] = []
    numbers: list[int] = []
    for project_id, rule, group_hash, message_key, occurrences in increments:
        keys += (
            f"{project_id}:{rule.id}:{group_hash}:{rule.threshold_period}:times",
            f"warrener:counted:{rule.id}:{message_key}",
        )
        numbers += (occurrences, rule.threshold, rule.threshold_period)
    crossings: list[int] = await redis.eval(_COUNT, len(keys), *keys, *numbers)
    return crossings
