-- Stores the rules ARGV[2] and announces them on the channel ARGV[1], so that the last stored is the last announced.
-- A user who may not publish is refused first, and so stores nothing.
redis.call('PUBLISH', ARGV[1], ARGV[2])
return redis.call('SET', KEYS[1], ARGV[2])
