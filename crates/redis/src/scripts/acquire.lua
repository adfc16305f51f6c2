-- Answers one request for each of KEYS. ARGV[1] names the replica, and ARGV[2] holds the requests as doubles.
-- Times are microseconds on this server's clock. Every number stays below 2^53, where doubles are exact.
local call, unpack_doubles, floor, ceil, min, max = redis.call, struct.unpack, math.floor, math.ceil, math.min, math.max
local TOKEN_BUCKET, CONCURRENCY, MONTH = 1, 2, 3
local DAY, TEN_YEARS = 8.64e10, 3.2e14
local time = call('TIME')
local now = time[1] * 1000000 + time[2]

-- The request in hand. `size` is the buckets, the burst, or the holder.
local input, at = ARGV[2], 1
local key, algorithm, size, held, limit, millis, least, need, spare
local heard_refunded, report_id, resets, heard, refunds, reports

local NONE = {}
local function read_pairs(count)
  if count == 0 then return NONE end
  local list = {}
  for i = 1, 2 * count, 2 do list[i], list[i + 1], at = unpack_doubles('<dd', input, at) end
  return list
end

-- For each request: its grant, and the number of the counts that follow.
local reply, length = {}, 0
local function add_grant(granted, period, valid_for, refunded, counts)
  reply[length + 1], reply[length + 2], reply[length + 3] = granted, period, valid_for
  reply[length + 4], reply[length + 5], length = refunded, counts, length + 5
end
local function add_count(period, count)
  reply[length + 1], reply[length + 2], length = period, count, length + 2
end

-- Formatting is slow, and a batch repeats its numbers.
local digits = setmetatable({}, { __index = function(known, number)
  known[number] = string.format('%.0f', number)
  return known[number]
end })

local function grant(room)
  if room < least then return 0 end
  local needed = min(need, room)
  return needed + min(spare, ceil((room - needed) / 4))
end

-- What an eviction, a restart or a failover has lost of a count that is `short` of what the replica heard. Refunds
-- explain some of that. Leases that nobody has heard of blur the rest, so a little is let go.
local function lost_of(short, refunded, fields)
  local lost = short - max(refunded - heard_refunded, 0)
  return (#fields == 0 or lost > limit / 50) and lost or 0
end

local function expire_at(time) call('PEXPIRE', key, digits[ceil((time - now) / 1000) + 1]) end

-- Months are numbered from January 1970. With years that start in March, each five of them have 153 days.
local function start_of(bucket)
  if algorithm ~= MONTH then return ceil(bucket * millis / size) * 1000 end
  local year, month = 1969 + floor((bucket + 10) / 12), (bucket + 10) % 12
  local leap_days = floor(year / 4) - floor(year / 100) + floor(year / 400)
  return (365 * year + leap_days + floor((153 * month + 2) / 5) - 719468) * DAY
end

local function bucket_at(time)
  if algorithm ~= MONTH then return floor(floor(time / 1000) * size / millis) end
  local latest = floor((floor(time / DAY) + 3) * 4800 / 146097)
  return start_of(latest) > time and latest - 1 or latest
end

local function window(fields)
  local current = bucket_at(now)
  local stored, counts, newest, refunded, reset_at = #fields > 0 and {} or NONE, {}, current, 0, 0
  for i = 1, #fields, 2 do
    local bucket = tonumber(fields[i])
    if bucket then stored[bucket], newest = tonumber(fields[i + 1]), max(newest, bucket) end
    if fields[i] == 'refunded' then refunded = tonumber(fields[i + 1]) end
    if fields[i] == 'reset' then reset_at = tonumber(fields[i + 1]) end
  end
  -- If the clock has stepped back by a little, the newest bucket goes on. If by more, the buckets move back with it.
  if newest == current + 1 then current = newest end
  local oldest, used, taken_off = current - size + 1, 0, 0
  for bucket, count in pairs(stored) do
    bucket = bucket - (newest - current)
    if bucket >= oldest then counts[bucket], used = count, used + count end
  end
  local function change(bucket, amount)
    if bucket < oldest or bucket > current then return end
    amount = max(amount, -(counts[bucket] or 0))
    counts[bucket], used, taken_off = (counts[bucket] or 0) + amount, used + amount, taken_off - min(amount, 0)
  end

  local short = -used
  for i = 1, #heard, 2 do
    if heard[i] >= oldest and heard[i] <= current then short = short + heard[i + 1] end
  end
  local whole = used + lost_of(short, refunded, fields)
  for i = #heard - 1, 1, -2 do
    change(heard[i], max(min(whole - used, heard[i + 1] - (counts[heard[i]] or 0)), 0))
  end
  for i = 1, #refunds, 2 do change(refunds[i], -refunds[i + 1]) end
  for i = 1, #reports, 2 do
    local time, amount = now - reports[i], reports[i + 1]
    -- A reset has already given back what was charged before it.
    if amount > 0 or time >= reset_at or reset_at > now then change(bucket_at(time), amount) end
  end
  for bucket, count in pairs(resets == 1 and counts or NONE) do change(bucket, -count) end
  local granted = grant(limit - used)
  change(current, granted)

  add_grant(granted, current, start_of(current + 1) - now, refunded + taken_off, 0)
  local header, has_changed = length, taken_off > 0
  for bucket, count in pairs(counts) do
    if count > 0 then add_count(bucket, count) end
    if count ~= (stored[bucket] or 0) then has_changed = call('HSET', key, digits[bucket], digits[count]) end
  end
  reply[header] = (length - header) / 2
  for bucket in pairs(stored) do
    if not counts[bucket] then call('HDEL', key, digits[bucket]) end
  end
  if taken_off > 0 then call('HSET', key, 'refunded', digits[refunded + taken_off]) end
  if taken_off > 0 and resets == 1 then call('HSET', key, 'reset', digits[now]) end
  if has_changed then expire_at(start_of(current + size)) end
end

local function token_bucket(fields)
  local interval, capacity = millis * 1000, limit > 0 and limit + size or 0
  local stored = #fields > 0 and {} or NONE
  for i = 1, #fields, 2 do stored[fields[i]] = tonumber(fields[i + 1]) end
  -- The clock may have stepped back.
  local used, refilled, refunded = stored.used or 0, min(stored.refilled or now, now), stored.refunded or 0
  local function change(amount)
    amount = max(amount, -used)
    used, refunded = used + amount, refunded - min(amount, 0)
  end

  local lost = heard[1] and lost_of(heard[2] - used, refunded, fields) or 0
  if lost > 0 and heard[1] <= now and refilled < heard[1] + interval then used, refilled = used + lost, heard[1] end
  for i = 1, #refunds, 2 do
    if refunds[i] == refilled then change(-refunds[i + 1]) end
  end
  for i = 1, #reports + 1, 2 do
    local time, amount = now - (reports[i] or 0), reports[i + 1] or 0
    if used == 0 then
      refilled = time
    elseif time - refilled > interval then
      used, refilled = max(min(used, capacity) - floor((time - refilled) * limit / interval), 0), time
    end
    -- Replicas report in any order, so use may be older than the period that the first report has begun.
    if time > (amount > 0 and min(refilled, now - interval) or refilled) - min(interval / 10, 1000000) then change(amount) end
  end
  if resets == 1 then change(-used) end
  local granted = grant(capacity - used)
  used = used + granted

  local has_refunds = refunded > (stored.refunded or 0)
  if has_refunds then call('HSET', key, 'refunded', digits[refunded]) end
  if has_refunds or used ~= (stored.used or 0) or used > 0 and refilled ~= stored.refilled then
    call('HSET', key, 'used', digits[used], 'refilled', digits[refilled])
    expire_at(refilled + min(max(ceil(min(used, capacity) * interval / max(limit, 1)), interval + 1000), TEN_YEARS))
  end
  add_grant(granted, refilled, refilled + interval - now, refunded, 1)
  add_count(refilled, used)
end

local function concurrency(fields)
  local holder, lifetime, used = ARGV[1] .. ':' .. digits[size], millis * 1000, held
  local function store(field, slots) call('HSET', key, field, digits[slots] .. ' ' .. digits[now + lifetime]) end
  for i = 1, #fields, 2 do
    local slots, lapses = string.match(fields[i + 1], '^(%d+) (%d+)$')
    if fields[i] == holder or not lapses or tonumber(lapses) <= now then
      call('HDEL', key, fields[i])
    else
      used = used + slots
      -- The clock may have stepped back.
      if tonumber(lapses) > now + lifetime then store(fields[i], tonumber(slots)) end
    end
  end
  local granted = grant(limit - used)
  if held + granted > 0 then
    store(holder, held + granted)
    expire_at(now + lifetime)
  end
  add_grant(granted, 0, lifetime, 0, 1)
  add_count(0, used + granted)
end

-- A report whose answer is lost is made again. One that is large enough to matter leaves a mark, so it counts once.
local function decide_once(decide, fields)
  local mark = 'report:' .. ARGV[1]
  for i = 1, #fields, 2 do
    local id, time = string.match(fields[i + 1], '^(%d+) (%d+)$')
    if fields[i] == mark and id == digits[report_id] then
      reports = NONE
    elseif id and tonumber(time) < now - 600000000 then
      call('HDEL', key, fields[i])
    end
  end
  decide(fields)
  -- A key that has no count has no expiry either.
  if #call('HGETALL', key) > 0 then call('HSET', key, mark, digits[report_id] .. ' ' .. digits[now]) end
end

for i = 1, #KEYS do
  key = KEYS[i]
  algorithm, size, held, limit, millis, least, need, spare,
    heard_refunded, report_id, resets, heard, refunds, reports, at =
    unpack_doubles('<dddddddddddddd', input, at)
  heard = read_pairs(heard)
  refunds = read_pairs(refunds)
  reports = read_pairs(reports)
  local decide = algorithm == TOKEN_BUCKET and token_bucket or algorithm == CONCURRENCY and concurrency or window
  local fields, reported = call('HGETALL', key), 0
  for j = 2, #reports, 2 do reported = reported + max(reports[j], 0) end
  if reported > max(limit / 100, 1) then decide_once(decide, fields) else decide(fields) end
end
return reply
