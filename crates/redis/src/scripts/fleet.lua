-- The fleet's summaries, when each was published, its orders, when each that does not stand may go, and the topics
-- that are watched. ARGV[1] says what to do.
local summaries, published, orders, lapsing, watched = unpack(KEYS)
local MINUTE, DAY, MAX_ORDERS, MAX_WATCHED = 60000, 86400000, 1000, 32
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function digits(number) return string.format('%.0f', number) end

-- Removes from `hash` the fields whose time in `times` is before `limit`.
local function prune(hash, times, limit)
  for _, field in ipairs(redis.call('ZRANGEBYSCORE', times, '-inf', digits(limit))) do
    redis.call('HDEL', hash, field)
    redis.call('ZREM', times, field)
  end
end

if ARGV[1] == 'order' then
  prune(orders, lapsing, now - DAY)
  if ARGV[2] ~= 'switch' and redis.call('HLEN', orders) >= MAX_ORDERS and redis.call('HEXISTS', orders, ARGV[2]) == 0 then
    return redis.error_reply('the fleet has ' .. MAX_ORDERS .. ' orders, which is the most')
  end
  redis.call('HSET', orders, ARGV[2], ARGV[3])
  if ARGV[4] == '1' then redis.call('ZREM', lapsing, ARGV[2]) else redis.call('ZADD', lapsing, digits(now), ARGV[2]) end
elseif ARGV[1] == 'watch' then
  redis.call('ZADD', watched, digits(now), ARGV[2])
  redis.call('ZREMRANGEBYRANK', watched, 0, -MAX_WATCHED - 1)
  redis.call('PEXPIRE', watched, MINUTE)
elseif ARGV[1] == 'publish' then
  -- First, so that a user who lacks the right to prune writes nothing.
  prune(summaries, published, now - 2 * MINUTE)
  redis.call('HSET', summaries, ARGV[2], ARGV[3])
  redis.call('ZADD', published, digits(now), ARGV[2])
  redis.call('PEXPIRE', summaries, 2 * MINUTE)
  redis.call('PEXPIRE', published, 2 * MINUTE)
end

local ages = ARGV[1] == 'read' and redis.call('ZRANGE', published, 0, -1, 'WITHSCORES') or {}
-- After the clock has stepped back, a time that lies ahead is as doubtful as one that is long past.
for index = 2, #ages, 2 do ages[index] = math.abs(now - ages[index]) end
return {redis.call('HVALS', orders), redis.call('ZRANGEBYSCORE', watched, digits(now - MINUTE), '+inf'), ages}
