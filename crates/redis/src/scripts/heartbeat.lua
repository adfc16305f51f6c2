-- Counts the process ARGV[1] as ARGV[3] live replicas for ARGV[2] milliseconds, and returns the number that are live.
local time = redis.call('TIME')
local now, lifetime = time[1] * 1000 + math.floor(time[2] / 1000), tonumber(ARGV[2])
local function digits(number) return string.format('%.0f', number) end
for i = 1, tonumber(ARGV[3]) do
  redis.call('ZADD', KEYS[1], digits(now + lifetime), i == 1 and ARGV[1] or ARGV[1] .. ':' .. i)
end
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', digits(now))
-- These are from before the clock stepped back. Those that are live report again.
redis.call('ZREMRANGEBYSCORE', KEYS[1], digits(now + 5000), '+inf')
if lifetime > 0 and ARGV[3] ~= '0' then redis.call('PEXPIRE', KEYS[1], lifetime) end
return redis.call('ZCARD', KEYS[1])
