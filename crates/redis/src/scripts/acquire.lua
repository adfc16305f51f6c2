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
local has_reconnected, heard_ago, report_id, resets, heard, refunds, reports

local NONE = {}
local function read_pairs(count)
  if count == 0 then return NONE end
  local list = {}
  for i = 1, 2 * count, 2 do list[i], list[i + 1], at = unpack_doubles('<dd', input, at) end
  return list
end

-- For each request: what is granted, the period, the time left in it, and the number of the counts that follow.
local reply, length = {}, 0
local function add(first, second)
  reply[length + 1], reply[length + 2], length = first, second, length + 2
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

-- Whether a count that is `lost` below what the replica heard is due to an eviction, a restart or a failover. A small
-- difference is more likely the refunds of other replicas.
local function is_lost(fields, lost)
  if lost <= 0 or #fields > 0 and (has_reconnected == 0 or lost <= limit / 50) then return false end
  for i = 1, #fields, 2 do
    if fields[i] == 'reset' and tonumber(fields[i + 1]) > now - heard_ago - 1000000 then return false end
  end
  return true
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
  local stored, counts, newest = #fields > 0 and {} or NONE, {}, current
  for i = 1, #fields, 2 do
    local bucket = tonumber(fields[i])
    if bucket then stored[bucket], newest = tonumber(fields[i + 1]), max(newest, bucket) end
  end
  -- If the clock has stepped back by a little, the newest bucket goes on. If by more, the buckets move back with it.
  if newest == current + 1 then current = newest end
  local oldest, used, has_changed = current - size + 1, 0, false
  for bucket, count in pairs(stored) do
    bucket = bucket - (newest - current)
    if bucket >= oldest then counts[bucket], used = count, used + count end
  end
  local function change(bucket, amount)
    if bucket < oldest or bucket > current then return end
    amount = max(amount, -(counts[bucket] or 0))
    counts[bucket], used = (counts[bucket] or 0) + amount, used + amount
  end

  local lost = -used
  for i = 1, #heard, 2 do
    if heard[i] >= oldest and heard[i] <= current then lost = lost + heard[i + 1] end
  end
  for i = is_lost(fields, lost) and #heard - 1 or 0, 1, -2 do
    local before = used
    change(heard[i], max(min(lost, heard[i + 1] - (counts[heard[i]] or 0)), 0))
    lost = lost - (used - before)
  end
  for i = 1, #refunds, 2 do change(refunds[i], -refunds[i + 1]) end
  for i = 1, #reports, 2 do change(bucket_at(now - reports[i]), reports[i + 1]) end
  if resets == 1 then counts, used, has_changed = {}, 0, call('HSET', key, 'reset', digits[now]) end
  local granted = grant(limit - used)
  change(current, granted)

  add(granted, current)
  add(start_of(current + 1) - now, 0)
  local header = length
  for bucket, count in pairs(counts) do
    if count > 0 then add(bucket, count) end
    if count ~= (stored[bucket] or 0) then has_changed = call('HSET', key, digits[bucket], digits[count]) end
  end
  reply[header] = (length - header) / 2
  for bucket in pairs(stored) do
    if not counts[bucket] then call('HDEL', key, digits[bucket]) end
  end
  if has_changed then expire_at(start_of(current + size)) end
end

local function token_bucket(fields)
  local interval, capacity = millis * 1000, limit > 0 and limit + size or 0
  local stored_used, stored_refilled = 0, nil
  for i = 1, #fields, 2 do
    if fields[i] == 'used' then stored_used = tonumber(fields[i + 1]) end
    if fields[i] == 'refilled' then stored_refilled = tonumber(fields[i + 1]) end
  end
  -- The clock may have stepped back.
  local used, refilled = stored_used, min(stored_refilled or now, now)
  if heard[1] and heard[1] <= now and refilled < heard[1] + interval and is_lost(fields, heard[2] - used) then
    used, refilled = heard[2], heard[1]
  end
  for i = 1, #refunds, 2 do
    if refunds[i] == refilled then used = max(used - refunds[i + 1], 0) end
  end
  for i = 1, #reports + 1, 2 do
    local time = now - (reports[i] or 0)
    if used == 0 then
      refilled = time
    elseif time - refilled > interval then
      used, refilled = max(min(used, capacity) - floor((time - refilled) * limit / interval), 0), time
    end
    -- Reports from several replicas come in any order, so one may be a little older than the period that it is in.
    if reports[i] and time > refilled - min(interval / 10, reports[i + 1] > 0 and DAY or 1000000) then
      used = max(used + reports[i + 1], 0)
    end
  end
  if resets == 1 then
    used, stored_used, refilled = 0, nil, now
    call('HSET', key, 'reset', digits[now])
  end
  local granted = grant(capacity - used)
  used = used + granted

  if used ~= stored_used or used > 0 and refilled ~= stored_refilled then
    call('HSET', key, 'used', digits[used], 'refilled', digits[refilled])
    expire_at(refilled + min(max(ceil(min(used, capacity) * interval / max(limit, 1)), interval + 1000), TEN_YEARS))
  end
  add(granted, refilled)
  add(refilled + interval - now, 1)
  add(refilled, used)
end

local function concurrency(fields)
  local holder, lifetime, used = ARGV[1] .. ':' .. digits[size], millis * 1000, held
  local function store(field, slots) call('HSET', key, field, digits[slots] .. ' ' .. digits[now + lifetime]) end
  for i = 1, #fields, 2 do
    local slots, lapses = string.match(fields[i + 1], '^(%d+) (%d+)$')
    if fields[i] == holder or tonumber(lapses) <= now then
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
  add(granted, 0)
  add(lifetime, 1)
  add(0, used + granted)
end

-- What a replica reports after an outage can be much, and its new connection may fail too. So that is counted once.
local function decide_after_outage(decide, fields)
  local mark = 'report:' .. ARGV[1] .. ':' .. digits[report_id]
  for i = 1, #fields, 2 do
    if fields[i] == mark then
      reports = NONE
    elseif string.sub(fields[i], 1, 7) == 'report:' and tonumber(fields[i + 1]) < now - 600000000 then
      call('HDEL', key, fields[i])
    end
  end
  decide(fields)
  -- A key that has no count has no expiry either.
  if #call('HGETALL', key) > 0 then call('HSET', key, mark, digits[now]) end
end

for i = 1, #KEYS do
  key = KEYS[i]
  algorithm, size, held, limit, millis, least, need, spare,
    has_reconnected, heard_ago, report_id, resets, heard, refunds, reports, at =
    unpack_doubles('<ddddddddddddddd', input, at)
  heard = read_pairs(heard)
  refunds = read_pairs(refunds)
  reports = read_pairs(reports)
  local decide = algorithm == TOKEN_BUCKET and token_bucket or algorithm == CONCURRENCY and concurrency or window
  local fields = call('HGETALL', key)
  if has_reconnected == 1 and #reports > 0 then decide_after_outage(decide, fields) else decide(fields) end
end
return reply
