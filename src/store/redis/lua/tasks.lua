-- Tasks and contexts. A task's `at` is its status time as 16 hex digits, which sort as it does.

local WORKING = 2
local IS_TERMINAL = { [3] = true, [4] = true, [5] = true, [7] = true }

-- One sorted set for each filter that a list can have. All scores are 0, so the members' text orders them.
local function list_key(task, context_id, state)
  return key('list', task.agent, state or '', #task.owner, task.owner .. (context_id and ':' .. context_id or ''))
end

local function index(task, is_listed)
  local member = task.at .. task.id .. '\0' .. task.source
  for _, context_id in ipairs({ false, given(task.context_id) }) do
    for _, state in ipairs({ false, task.state }) do
      local list = list_key(task, context_id, state)
      if is_listed then call('ZADD', list, 0, member) else call('ZREM', list, member) end
    end
  end
end

local function claim_context(source, id, owner, replica, limits)
  local context = key('context', source, id)
  call('HSETNX', context, 'owner', owner)
  if call('HGET', context, 'owner') ~= owner then return REFUSED end
  if given(replica) then call('HSETNX', context, 'replica', replica) end
  call('EXPIRE', context, limits.retention)
  return { call('HGET', context, 'replica') or '' }
end

local function put_task(args, known, body)
  local new, name = args.task, args.task.source .. ':' .. args.task.id
  if given(new.context_id) then claim_context(new.source, new.context_id, new.owner, new.replica, args.limits) end
  if known and known.owner ~= new.owner then return REFUSED end
  local task, has_ended = known or new, known and IS_TERMINAL[known.state]
  if known then
    index(known, false)
    task.context_id = given(task.context_id) or new.context_id
    if new.state ~= 0 and not has_ended then task.state, task.at = new.state, new.at end
  end
  call('HSET', key('task', task.id), task.source, encode(task))
  index(task, true)
  if body and not has_ended then call('SET', key('body', name), body) end
  if task.is_hosted and task.state == WORKING then
    call('HSETNX', key('unfinished'), name, args.host)
  elseif task.is_hosted then
    call('HDEL', key('unfinished'), name)
  end
  call('ZADD', key('touched'), now, name)
  return { given(task.replica) or '' }
end

local function find_task(source, id)
  return call('HGET', key('task', id), source) or nil
end

local function drop_task(name)
  call('ZREM', key('touched'), name)
  local source, id = name:match('^([^:]*):(.*)$')
  local task = load(find_task(source, id))
  if task then index(task, false) end
  call('HDEL', key('task', id), source)
  call('HDEL', key('unfinished'), name)
  call('DEL', key('body', name))
end

function operations.put_context(args)
  return claim_context(args.source, args.id, args.owner, args.replica, args.limits)
end

function operations.put_task(args)
  return put_task(args, load(find_task(args.task.source, args.task.id)), ARGV[3])
end

function operations.end_task(args)
  local known = load(find_task(args.task.source, args.task.id))
  if known and IS_TERMINAL[known.state] then return REFUSED end
  for _, hook in ipairs(args.webhooks) do enqueue(hook.key, ARGV[4 + hook.body], args.limits) end
  return put_task(args, known, ARGV[3])
end

function operations.task(args)
  return { find_task(args.source, args.id) }
end

function operations.tasks_named(id)
  return call('HVALS', key('task', id))
end

function operations.body(args)
  return { call('GET', key('body', args.source, args.id)) or nil }
end

-- The total, and then the page.
function operations.list(args)
  local list = list_key(args, given(args.context_id), given(args.state))
  local oldest = given(args.from) and '[' .. args.from or '-'
  local newest = given(args.after) and '(' .. args.after or '+'
  local found = { tostring(call('ZLEXCOUNT', list, oldest, '+')) }
  for _, member in ipairs(call('ZREVRANGEBYLEX', list, newest, oldest, 'LIMIT', 0, args.limit)) do
    local id, source = member:sub(17):match('^(.*)%z(.*)$')
    found[#found + 1] = find_task(source, id)
  end
  return found
end

-- Done if there may be more to remove.
function operations.expire(args)
  local tasks = call('ZRANGEBYSCORE', key('touched'), '-inf', now - args.retention, 'LIMIT', 0, args.limit)
  local hooks = call('ZRANGEBYSCORE', key('webhook-expiry'), '-inf', now, 'LIMIT', 0, args.limit)
  for _, name in ipairs(tasks) do drop_task(name) end
  for _, hook in ipairs(hooks) do drop_webhook(hook) end
  return math.max(#tasks, #hooks) == args.limit and DONE or REFUSED
end
