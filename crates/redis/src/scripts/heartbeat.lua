-- Counts the replica ARGV[1] as live for ARGV[2] milliseconds, and returns the number that are.
local time = redis.call('TIME')
local now, lifetime = time[1] * 1000 + math.floor(time[2] / 1000), tonumber(ARGV[2])
local function digits(number) return string.format('%.0f', number) end
redis.call('ZADD', KEYS[1], digits(now + lifetime), ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', digits(now))
-- These are from before the clock stepped back. Those that are live report again.
redis.call('ZREMRANGEBYSCORE', KEYS[1], digits(now + 5000), '+inf')
if lifetime > 0 then redis.call('PEXPIRE', KEYS[1], lifetime) end
return redis.call('ZCARD', KEYS[1])
