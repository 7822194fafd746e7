-- Pairing codes, and the tokens that they were traded for.

local function change_pairings(args, change)
  local expired = call('ZRANGEBYSCORE', key('offers'), '-inf', now)
  for _, id in ipairs(expired) do
    call('ZREM', key('offers'), id)
    call('HDEL', key('pairings'), id)
  end
  local is_changed = change()
  if is_changed or #expired > 0 then call('SET', key('pairings-version'), args.version) end
  return is_changed and DONE or REFUSED
end

function operations.offer(args)
  return change_pairings(args, function()
    return call('HLEN', key('pairings')) < args.limit
      and call('HSETNX', key('pairings'), args.id, ARGV[3]) == 1
      and call('ZADD', key('offers'), args.expires_at, args.id)
  end)
end

function operations.redeem(args)
  return change_pairings(args, function()
    return call('ZREM', key('offers'), args.id) == 1 and call('HSET', key('pairings'), args.id, ARGV[3])
  end)
end

function operations.revoke(args)
  return change_pairings(args, function()
    call('ZREM', key('offers'), args.id)
    return call('HDEL', key('pairings'), args.id) == 1
  end)
end

-- Every pairing and then their version, or nothing if that is known.
function operations.pairings(known)
  local version = call('GET', key('pairings-version')) or '0'
  if version == known then return {} end
  local found = call('HVALS', key('pairings'))
  found[#found + 1] = version
  return found
end
