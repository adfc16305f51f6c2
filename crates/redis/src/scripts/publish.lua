-- Stores the rules ARGV[2] and announces them on the channel ARGV[1], so that the last stored is the last announced.
-- Given ARGV[3], it does so only if the key still holds that. It returns whether it did.
if ARGV[3] and redis.call('GETRANGE', KEYS[1], 0, -1) ~= ARGV[3] then
  return 0
end
-- A user who may not publish is refused first, and so stores nothing.
redis.call('PUBLISH', ARGV[1], ARGV[2])
redis.call('SET', KEYS[1], ARGV[2])
return 1
