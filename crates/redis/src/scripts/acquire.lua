-- One exchange with the counter at KEYS[1]: takes back refunds, collects debts, replaces a reserve, and grants quota.
-- Times are microseconds on this server's clock. Every number stays below 2^53, where floats are exact.
local key = KEYS[1]
local args = {}
for i, text in ipairs(ARGV) do args[i] = tonumber(text) end
local limit, millis, buckets, burst, replicas, least, need, spare, lease, on_credit, starved = unpack(args, 1, 11)
local holder, taken, kept, wanted, lifetime = 'reserve:' .. ARGV[12], unpack(args, 13, 16)
local FIRST_REFUND = 17 -- Pairs of a period and an amount follow.

local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max
local interval = millis * 1000
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
-- The time that a replica is given to refund a lease that has ended.
local REFUND_TIME = 20000
-- How long a counter is contended after a replica was starved.
local CONTENTION = 2000000
local TEN_YEARS = 3.2e14

-- Reserves: the caller's old one, and the sum of the others with the last of their ends. One that lapsed may have been used.
local own, withheld, withheld_until = 0, 0, 0
local stored, fields = {}, redis.call('HGETALL', key)
for i = 1, #fields, 2 do
  local field, amount, lapses = fields[i], string.match(fields[i + 1], '^(%d+) (%d+)$')
  if not amount then
    stored[field] = tonumber(fields[i + 1])
  elseif field == holder then
    own = tonumber(amount)
  elseif tonumber(lapses) > now then
    withheld, withheld_until = withheld + amount, max(withheld_until, tonumber(lapses))
  else
    taken = taken + amount
    redis.call('HDEL', key, field)
  end
end

local function digits(number) return string.format('%.0f', number) end
local function store(field, number) redis.call('HSET', key, field, digits(number)) end

-- Both algorithms give: the capacity, what is used, the current period and its end, a function that saves `added`
-- and returns when the key can go, and one that says when there will be `room`.

local function window()
  local function start(bucket) return ceil(bucket * millis / buckets) * 1000 end
  local current, counts, order, used = floor(floor(now / 1000) * buckets / millis), {}, {}, 0
  for field, count in pairs(stored) do
    local bucket = tonumber(field)
    -- A clock that steps back, as after a failover, goes on in the newest bucket.
    if bucket then counts[bucket], current = count, max(current, bucket) end
  end
  for i = FIRST_REFUND, #args, 2 do
    local bucket = args[i]
    if counts[bucket] then
      counts[bucket] = max(counts[bucket] - args[i + 1], 0)
      store(digits(bucket), counts[bucket])
    end
  end
  for bucket, count in pairs(counts) do
    if bucket <= current - buckets then
      redis.call('HDEL', key, digits(bucket))
    elseif bucket < current then
      order[#order + 1], used = bucket, used + count
    end
  end
  counts[current] = counts[current] or 0

  local function save(added)
    counts[current] = counts[current] + added
    if added == 0 then return nil end
    store(digits(current), counts[current])
    return start(current + buckets)
  end
  local function freed(room)
    local excess = used + counts[current] + room - limit
    table.sort(order)
    for _, bucket in ipairs(order) do
      excess = excess - counts[bucket]
      if excess <= 0 then return start(bucket + buckets) end
    end
    return start(current + buckets)
  end
  return limit, used + counts[current], current, start(current + 1), save, freed
end

local function token_bucket()
  local capacity = limit > 0 and limit + burst or 0
  local used, refilled = stored.used or 0, stored.refilled or now
  for i = FIRST_REFUND, #args, 2 do
    if args[i] == stored.refilled then
      used = max(used - args[i + 1], 0)
      store('used', used)
    end
  end
  -- A refill is kept only with a grant, so that asking in vain loses no fraction of a token.
  local kept_used, kept_refilled = used, refilled
  if used == 0 then
    refilled = now
  elseif now - refilled > interval then
    used, refilled = max(min(used, capacity) - floor((now - refilled) * limit / interval), 0), now
  end

  local function earned(tokens)
    return kept_refilled + min(max(ceil(tokens * interval / max(limit, 1)), interval + 1000), TEN_YEARS)
  end
  local function save(added)
    if added == 0 then return nil end
    kept_used, kept_refilled = used + added, refilled
    store('used', kept_used)
    store('refilled', kept_refilled)
    return earned(min(kept_used, capacity))
  end
  local function freed(room) return earned(min(kept_used, capacity) + room - capacity) end
  return capacity, used, refilled, refilled + interval, save, freed
end

local capacity, used, period, period_end, save, freed = (buckets > 0 and window or token_bucket)()
kept = min(kept, own)
local room = max(capacity - used - taken - withheld - kept, 0)

-- What was taken on credit is counted as far as there is room. The rest is owed, and comes before any grant. Each whole
-- interval in which all the room went unused pays some of it.
local unused = max(floor((now - (stored.owed_from or now)) / interval), 0) * limit
local owed = max((stored.owed or 0) - unused, 0) + on_credit
local paid = min(owed, room)
owed, room, taken = min(owed - paid, max(capacity, replicas)), room - paid, taken + paid

local valid_for = max(min(period_end - now, lease), 0)

local needed, topped, ahead = 0, 0, 0
if room >= least then
  needed = min(need, room)
  topped = min(wanted - kept, room - needed)
  -- Leases shrink with the room, so that every replica finds some, but not to crumbs that each cost a request.
  local rest = room - needed - topped
  ahead = min(spare, rest, max(floor(rest / (replicas + 1)), floor(limit / 50)))
end
local granted, reserved = needed + ahead, kept + topped
local lent = stored.lent or 0
if ahead > 0 then
  lent = max(lent, now + valid_for + REFUND_TIME)
  store('lent', lent)
end
if reserved > 0 then
  withheld, withheld_until = withheld + reserved, max(withheld_until, now + lifetime)
  redis.call('HSET', key, holder, digits(reserved) .. ' ' .. digits(now + lifetime))
elseif own > 0 then
  redis.call('HDEL', key, holder)
end

local expiry = save(taken + granted)
local function keep_until(time) expiry = max(expiry or now + 1000 * redis.call('PTTL', key), time) end
local function after_paying(amount) return freed(capacity) + min(amount / max(limit, 1) * interval, TEN_YEARS) end
if withheld > 0 then keep_until(withheld_until + interval) end
if owed > 0 then
  store('owed', owed)
  store('owed_from', freed(capacity))
  keep_until(after_paying(owed + limit))
elseif stored.owed then
  redis.call('HDEL', key, 'owed', 'owed_from')
end
local contended = stored.contended or 0
if starved == 1 then
  contended = now + CONTENTION
  store('contended', contended)
  keep_until(contended)
end
if expiry then redis.call('PEXPIRE', key, digits(ceil((expiry - now) / 1000) + 1)) end

local left, retry, recheck = room - granted - topped, 0, 0
if left < least then
  -- What a full counter could not cover takes whole intervals more.
  local beyond = owed + least - capacity
  local at = beyond > 0 and after_paying(ceil(beyond / max(limit, 1)) * limit) or freed(least + withheld + owed)
  retry = max(ceil(at - now), 1)
  recheck = lent > now and min(retry, lent - now) or retry
  -- Another holder may give up its reserve at any time.
  if withheld > reserved then recheck = min(recheck, lease) end
end
return { granted, period, reserved, left, contended > now and 1 or 0, valid_for, retry, recheck }
