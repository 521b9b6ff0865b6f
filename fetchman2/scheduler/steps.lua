-- The queue's atomic steps in Redis. `sqlite_step.py` makes the same moves in SQLite.
-- KEYS[1] is the spider's run hash, and every other key shares its hash tag.
-- ARGV[1] names the step; ARGV[2] holds its arguments, and the reply is, in MessagePack.

local call, floor, min, max = redis.call, math.floor, math.min, math.max
local RUN = KEYS[1]
local SPIDER = string.sub(RUN, 1, -4)
local SUSPECT_DEATHS, RESERVATION, UNLIMITED = 2, 0.25, 2 ^ 30
local FAIR_TURN, WARM_SLOTS = 13, 256

local stored = call('HMGET', RUN, 'generation', 'status', 'terms', 'seeded', 'ticket', 'waiting',
  'outbox_end', 'targets')
local generation, status = tonumber(stored[1]) or 0, stored[2]
local terms = stored[3] and cmsgpack.unpack(stored[3]) or {}
local lease_time, host_delay, host_concurrency, limits, revisit_after, outbox_limit, stay_up =
  unpack(terms)
local seeded, ticket, waiting = stored[4] == '1', tonumber(stored[5]), tonumber(stored[6])
local outbox_end, target_count = tonumber(stored[7]), tonumber(stored[8])
local P = SPIDER .. generation .. ':'
local clock = call('TIME')
-- When the machine's clock steps back, this one goes on.
local machine, kept = clock[1] + clock[2] / 1e6, call('HMGET', RUN, 'clock', 'clock_offset')
local clock_offset = max(tonumber(kept[2]) or 0, (tonumber(kept[1]) or 0) - machine)
local now = machine + clock_offset

local function digits(number) return string.format('%d', number) end

local function next_ticket()
  ticket = ticket + 1
  return ticket
end

local function space_key(space)
  return (string.sub(space, 1, 5) == 'keep/' and SPIDER or P) .. 'state:' .. space
end

-- Lua's stack takes only so many arguments at once.
local function call_in_parts(command, key, values)
  local reply
  for first = 1, #values, 2000 do
    reply = call(command, key, unpack(values, first, min(first + 1999, #values)))
  end
  return reply
end

-- Slots --------------------------------------------------------------------------------------

local slots, touched = {}, {}

local function slot_named(name)
  local slot = slots[name]
  if not slot then
    local packed = call('HGET', P .. 'slots', name)
    local s = packed and cmsgpack.unpack(packed) or { 0, 0, 0, 0, '', false, false, false }
    slot = { name = name, active = s[1], next_at = s[2], reserved_until = s[3], delay = s[4],
      note = s[5], best = s[6], ready_as = s[7], sleeping = s[8], warm = s[9] or false,
      had_work = s[6] ~= false }
    slots[name] = slot
  end
  if not slot.touched then
    slot.touched = true
    touched[#touched + 1] = slot
  end
  return slot
end

local function delay_of(slot)
  return slot.name == '' and 0 or max(slot.delay, host_delay)
end

local function free_permits(slot)
  if slot.name == '' then return UNLIMITED end
  return max(0, (slot.note ~= '' and host_concurrency or 1) - slot.active)
end

-- Members of equal score sort as text, so the ticket in front orders them by age.
local function place_in_line(slot) return string.format('%013x', next_ticket()) .. slot.name end

-- A warm slot is ahead by half a priority.
local function score(priority, warm)
  return string.format('%.1f', -priority - (warm and 0.5 or 0))
end

local function unready(slot)
  if slot.ready_as then call('ZREM', P .. 'ready', slot.ready_as) end
  slot.ready_as = false
end

-- Files each touched slot as ready, sleeping, or neither (empty or full).
local function file_slots()
  for _, slot in ipairs(touched) do
    local usable = slot.best and free_permits(slot) > 0
    local opens = max(slot.next_at, slot.reserved_until)
    local sleeping = usable and opens > now
    if sleeping then
      call('ZADD', P .. 'sleeping', opens, slot.name)
    elseif slot.sleeping then
      call('ZREM', P .. 'sleeping', slot.name)
    end
    if usable and not sleeping then
      if not slot.ready_as then slot.warm = slot.note ~= '' or slot.name == '' end
      slot.ready_as = slot.ready_as or place_in_line(slot)
      call('ZADD', P .. 'ready', score(slot.best, slot.warm), slot.ready_as)
    else
      unready(slot)
    end
    if slot.had_work ~= (slot.best ~= false) then
      slot.had_work = not slot.had_work
      call(slot.had_work and 'SADD' or 'SREM', P .. 'with_work', slot.name)
    end
    slot.sleeping, slot.touched = sleeping, false
  end
  touched = {}
end

local function save()
  file_slots()
  local fields = {}
  for name, slot in pairs(slots) do
    fields[#fields + 1] = name
    fields[#fields + 1] = cmsgpack.pack({ slot.active, slot.next_at, slot.reserved_until,
      slot.delay, slot.note, slot.best, slot.ready_as, slot.sleeping, slot.warm })
  end
  call_in_parts('HSET', P .. 'slots', fields)
  call('HSET', RUN, 'status', status, 'seeded', seeded and '1' or '0', 'ticket', digits(ticket),
    'waiting', digits(waiting), 'outbox_end', digits(outbox_end),
    'clock', string.format('%.6f', now), 'clock_offset', string.format('%.6f', clock_offset))
end

local function take_permits(slot, count)
  slot.active = slot.active + count
  slot.next_at = now + delay_of(slot)
  return { slot.name, slot.next_at, slot.note }
end

local function set_paces(paces)
  for _, pace in ipairs(paces) do
    local slot = slot_named(pace[1])
    slot.delay, slot.note = pace[2], pace[4]
    slot.next_at = max(slot.next_at, now + pace[3])
  end
end

-- The queue: a list for each slot and priority. A record is a count of deaths, then the payload.

local function queue_key(name, priority) return P .. 'q:' .. digits(priority) .. ':' .. name end

local function push(name, priority, records, front)
  local slot = slot_named(name)
  if call_in_parts(front and 'LPUSH' or 'RPUSH', queue_key(name, priority), records) == #records then
    call('ZADD', P .. 'priorities:' .. name, digits(priority), digits(priority))
  end
  if not slot.best or priority > slot.best then slot.best = priority end
end

local function is_new(fingerprint, second)
  -- Small hashes are stored flat, at a quarter of the cost of one large set.
  local bucket, field = P .. 's' .. string.sub(fingerprint, 1, 2), string.sub(fingerprint, 3)
  if call('HSETNX', bucket, field, second) == 1 then return true end
  if revisit_after == 0 or tonumber(call('HGET', bucket, field)) >= floor(now) - revisit_after then
    return false
  end
  call('HSET', bucket, field, second)
  return true
end

local function enqueue(entries)
  local duplicates, second = 0, digits(now)
  local name, priority, run = nil, nil, {} -- Neighbours bound for one list go in one command.
  for _, entry in ipairs(entries) do
    if entry[1] ~= '' and not is_new(entry[1], second) then
      duplicates = duplicates + 1
    elseif entry[5] > 0 then
      local member = cmsgpack.pack({ next_ticket(), entry[2], entry[3], entry[4] })
      call('ZADD', P .. 'delayed', now + entry[5], member)
    elseif entry[6] then
      push(entry[2], entry[3], { '\0' .. entry[4] }, true)
    else
      if entry[2] ~= name or entry[3] ~= priority then
        if name then push(name, priority, run) end
        name, priority, run = entry[2], entry[3], {}
        slot_named(name)
      end
      run[#run + 1] = '\0' .. entry[4]
    end
  end
  if name then push(name, priority, run) end
  waiting = waiting + #entries - duplicates
  return duplicates
end

local function commit(batch)
  local done, entries, items, unique_items, changes, counts, announce, ends_seeding = unpack(batch)
  local STATS = space_key('stats')
  call_in_parts('HDEL', P .. 'leases', done)
  local duplicates = enqueue(entries)
  if duplicates > 0 then call('HINCRBY', STATS, 'duplicate', duplicates) end
  for _, guarded in ipairs(unique_items) do
    if call('HSETNX', space_key('unique'), guarded[1], '') == 1 then
      for _, item in ipairs(guarded[2]) do items[#items + 1] = item end
    else
      call('HINCRBY', STATS, 'items', -1)
      call('HINCRBY', STATS, 'items_dropped', 1)
      local item = guarded[2][#guarded[2]]
      if item then call('HSET', space_key('duplicates'), digits(next_ticket()), item) end
    end
  end
  call_in_parts('RPUSH', P .. 'outbox', items)
  outbox_end = outbox_end + #items
  for _, change in ipairs(changes) do
    if change[1] == 'delete' then
      call('HDEL', space_key(change[2]), change[3])
    else
      call(change[1] == 'put' and 'HSET' or 'HSETNX', space_key(change[2]), change[3], change[4])
    end
  end
  for _, count in ipairs(counts) do call('HINCRBY', space_key(count[1]), count[2], count[3]) end
  for _, name in ipairs(announce) do call('ZADD', P .. 'news', next_ticket(), name) end
  seeded = seeded or ends_seeding
end

local function wake()
  local due = call('ZRANGEBYSCORE', P .. 'delayed', '-inf', now, 'LIMIT', 0, 1000)
  for _, member in ipairs(due) do
    local entry = cmsgpack.unpack(member)
    push(entry[2], entry[3], { '\0' .. entry[4] })
  end
  call_in_parts('ZREM', P .. 'delayed', due)
  for _, name in ipairs(call('ZRANGEBYSCORE', P .. 'sleeping', '-inf', now, 'LIMIT', 0, 1000)) do
    slot_named(name)
  end
end

-- Returns one group for the reply: the permit, the first lease's id, and the records.
local function lease_from(slot, worker, share)
  local name, priority = slot.name, slot.best
  unready(slot) -- It has been served, so it goes to the back.
  local count = min(share, free_permits(slot), delay_of(slot) > 0 and 1 or share)
  if count == 0 then return nil end -- The terms have tightened since it was filed.
  local key = queue_key(name, priority)
  local records = call('LPOP', key, count)
  if call('EXISTS', key) == 0 then
    call('ZREM', P .. 'priorities:' .. name, digits(priority))
    slot.best = tonumber(call('ZREVRANGE', P .. 'priorities:' .. name, 0, 0)[1]) or false
  end
  local first, fields, owner = ticket + 1, {}, cmsgpack.pack(worker, name, priority)
  for index, record in ipairs(records) do
    fields[2 * index - 1], fields[2 * index] = digits(next_ticket()), owner .. record
  end
  call_in_parts('HSET', P .. 'leases', fields)
  waiting = waiting - #records
  return { take_permits(slot, #records), first, records }
end

local function admit_longest_waiting(count)
  file_slots()
  local top = call('ZRANGE', P .. 'ready', 0, 0, 'WITHSCORES')
  if #top == 0 then return end
  local function line(warm, offset, limit)
    local at = score(floor(-top[2]), warm)
    return call('ZRANGEBYSCORE', P .. 'ready', at, at, 'LIMIT', offset, limit)
  end
  for _, member in ipairs(line(true, WARM_SLOTS, 1000)) do
    local slot = slot_named(string.sub(member, 14))
    unready(slot)
    slot.ready_as, slot.warm = place_in_line(slot), false
  end
  for _, member in ipairs(line(false, 0, count)) do
    slot_named(string.sub(member, 14)).warm = true
  end
end

local function lease(worker, want, held)
  local groups = {}
  while want > 0 do
    file_slots()
    local top = call('ZRANGE', P .. 'ready', 0, 0, 'WITHSCORES')
    if #top == 0 then break end
    local equals = call('ZRANGEBYSCORE', P .. 'ready', top[2], top[2], 'LIMIT', 0, want)
    local share = floor(want / #equals)
    for _, member in ipairs(equals) do
      local name = string.sub(member, 14)
      local group = lease_from(slot_named(name), worker, share)
      if group then
        groups[#groups + 1] = group
        want, held[name] = want - #group[3], (held[name] or 0) + #group[3]
      end
    end
  end
  return groups
end

-- Workers ------------------------------------------------------------------------------------

local function remove_worker(worker, died)
  local key = P .. 'worker:' .. worker
  local record = call('HMGET', key, 'alone', 'permits')
  if call('ZREM', P .. 'workers', worker) == 0 then return end
  local all, own = call('HGETALL', P .. 'leases'), {}
  for index = 1, #all, 2 do
    local offset, owner, name, priority = cmsgpack.unpack_limit(all[index + 1], 3)
    if owner == worker then
      own[#own + 1] = { tonumber(all[index]), name, priority, string.sub(all[index + 1], offset + 1) }
    end
  end
  table.sort(own, function(a, b) return a[1] > b[1] end)
  for _, held in ipairs(own) do
    local deaths = string.byte(held[4])
    if died and (held[1] == tonumber(record[1]) or deaths < SUSPECT_DEATHS) then
      deaths = min(deaths + 1, 255)
    end
    push(held[2], held[3], { string.char(deaths) .. string.sub(held[4], 2) }, true)
    call('HDEL', P .. 'leases', digits(held[1]))
  end
  waiting = waiting + #own
  for name, count in pairs(record[2] and cmsgpack.unpack(record[2]) or {}) do
    local slot = slot_named(name)
    slot.active = slot.active - count
  end
  local roles = call('HGETALL', P .. 'roles')
  for index = 1, #roles, 2 do
    if roles[index + 1] == worker then call('HDEL', P .. 'roles', roles[index]) end
  end
  call('DEL', key)
end

local function holds_role(worker, role) return call('HGET', P .. 'roles', role) == worker end

local function trade_roles(worker, claim, resign)
  for _, role in ipairs(resign) do
    if holds_role(worker, role) then call('HDEL', P .. 'roles', role) end
  end
  local won = {}
  for _, role in ipairs(claim) do
    call('HSETNX', P .. 'roles', role, worker)
    if holds_role(worker, role) then won[#won + 1] = role end
  end
  return won
end

local function release(held, releases, refunds)
  for name, count in pairs(releases) do
    local slot, had = slot_named(name), held[name] or 0
    slot.active = slot.active - min(count, had)
    held[name] = had > count and had - count or nil
  end
  for _, refund in ipairs(refunds) do
    local slot = slot_named(refund[1])
    if slot.next_at == refund[2] then slot.next_at = min(refund[2], now) end
  end
end

local function acquire(names, held)
  local permits = {}
  for _, name in ipairs(names) do
    local slot = slot_named(name)
    if free_permits(slot) > 0 and slot.next_at <= now then
      slot.reserved_until, held[name] = 0, (held[name] or 0) + 1
      permits[#permits + 1] = take_permits(slot, 1)
    else
      slot.reserved_until = max(slot.next_at, now) + RESERVATION
    end
  end
  return permits
end

-- The end of a run ---------------------------------------------------------------------------

local function room_under_limits()
  local room = UNLIMITED
  for counter, limit in pairs(limits) do
    local used = tonumber(call('HGET', space_key('stats'), counter)) or 0
    room = min(room, limit - used - call('HLEN', P .. 'leases'))
  end
  return max(room, 0)
end

local function is_drained(room)
  if call('EXISTS', P .. 'leases') == 1 then return false end
  return room == 0
    or (seeded and not stay_up and call('EXISTS', P .. 'with_work', P .. 'delayed') == 0)
end

local function cursor_of(target) -- position, checkpoint, sealed
  local packed = call('HGET', P .. 'targets', target)
  return packed and cmsgpack.unpack(packed) or { 0, '', false }
end

local function all_sealed()
  for target = 0, target_count - 1 do
    local cursor = cursor_of(target)
    if not cursor[3] or cursor[1] < outbox_end then return false end
  end
  return true
end

local function next_wake()
  local a = tonumber(call('ZRANGE', P .. 'delayed', 0, 0, 'WITHSCORES')[2])
  local b = tonumber(call('ZRANGE', P .. 'sleeping', 0, 0, 'WITHSCORES')[2])
  return a and b and min(a, b) or a or b or 0
end

-- A full Redis refuses a script only if its first write could grow memory. So each step
-- begins with a write that says which it is: refused whole, or let through to make room.
local function refuse_if_full() call('HSET', RUN, 'status', status) end
local function allow_if_full() call('HDEL', RUN, '') end

-- Steps --------------------------------------------------------------------------------------

local steps = {}

function steps.begin(new_generation, record, new_status, default_terms, targets, format)
  if new_generation ~= generation + 1 then return call('HGET', RUN, 'record') == record end
  call('HSET', RUN, 'format', format, 'generation', new_generation, 'record', record, 'status',
    new_status, 'terms', default_terms, 'targets', targets, 'seeded', 0, 'ticket', 0, 'waiting', 0,
    'outbox_end', 0, 'clock', 0, 'clock_offset', 0)
  return true
end

function steps.set_status(new_status)
  allow_if_full()
  if generation > 0 then call('HSET', RUN, 'status', new_status) end
end

function steps.join(worker, its_generation, new_terms)
  if its_generation ~= generation then return false end
  allow_if_full()
  call('HSET', RUN, 'terms', cmsgpack.pack(new_terms))
  call('ZADD', P .. 'workers', now + new_terms[1], worker)
  return true
end

function steps.renew(worker)
  allow_if_full()
  call('ZADD', P .. 'workers', 'XX', now + lease_time, worker)
end

function steps.leave(worker, died)
  allow_if_full()
  remove_worker(worker, died)
  save()
end

function steps.exchange(worker, number, batch, turn)
  local want, releases, refunds, paces, wanted_slots, claim, resign, alone = unpack(turn)
  if not call('ZSCORE', P .. 'workers', worker) then return false end
  local key = P .. 'worker:' .. worker
  local record = call('HMGET', key, 'number', 'heard', 'permits')
  local last = tonumber(record[1]) or 0
  if number == last then return cmsgpack.unpack((call('HGET', key, 'grant'))) end
  if number ~= last + 1 then return false end
  refuse_if_full()
  local held = record[3] and cmsgpack.unpack(record[3]) or {}
  call('ZADD', P .. 'workers', now + lease_time, worker)
  for _, other in ipairs(call('ZRANGEBYSCORE', P .. 'workers', '-inf', now)) do
    remove_worker(other, true)
  end
  local news = call('ZRANGEBYSCORE', P .. 'news', '(' .. (record[2] or 0), '+inf')
  commit(batch)
  release(held, releases, refunds)
  set_paces(paces)
  local permits = acquire(wanted_slots, held)
  local roles = trade_roles(worker, claim, resign)
  wake()
  local room = room_under_limits()
  local may_lease = status == 'running' and call('LLEN', P .. 'outbox') < outbox_limit
  want = may_lease and min(want, room) or 0
  if number % FAIR_TURN == 0 then admit_longest_waiting(max(want, 1)) end
  local groups = lease(worker, want, held)
  file_slots()
  local drained = #groups == 0 and is_drained(room)
  if drained and all_sealed() then status = 'finished' end
  save()
  local grant = { now, status, groups, permits, roles, news, next_wake(), waiting, outbox_end,
    seeded, drained }
  call('HSET', key, 'number', number, 'alone', alone, 'heard', digits(ticket), 'permits',
    cmsgpack.pack(held), 'grant', cmsgpack.pack(grant))
  return grant
end

function steps.apply(token, batch, paces)
  if call('EXISTS', P .. 'applied:' .. token) == 1 then return end
  refuse_if_full()
  call('SET', P .. 'applied:' .. token, '', 'EX', 900)
  local before = waiting
  commit(batch)
  set_paces(paces)
  if status == 'finished' and waiting > before then status = 'running' end
  save()
end

function steps.get(space, key) return call('HGET', space_key(space), key) end

function steps.scan(space, cursor)
  return call('HSCAN', space and space_key(space) or P .. 'slots', cursor, 'COUNT', 500)
end

function steps.read_outbox(worker, target, limit, bytes_left)
  if not holds_role(worker, 'export/' .. target) then return false end
  local cursor = cursor_of(target)
  local first = cursor[1] - (outbox_end - call('LLEN', P .. 'outbox'))
  local items = {}
  repeat -- A few at a time, since they may be large.
    local wanted = min(limit - #items, 25)
    local some = call('LRANGE', P .. 'outbox', first + #items, first + #items + wanted - 1)
    for _, item in ipairs(some) do
      if bytes_left > 0 then items[#items + 1], bytes_left = item, bytes_left - #item end
    end
  until #some < wanted or #items == limit or bytes_left <= 0
  return { cursor[1], cursor[2], items }
end

function steps.advance(worker, target, position, checkpoint, sealed, batch)
  if not holds_role(worker, 'export/' .. target) or position > outbox_end then return false end
  allow_if_full()
  if position > cursor_of(target)[1] then commit(batch) end
  call('HSET', P .. 'targets', target, cmsgpack.pack({ position, checkpoint, sealed }))
  local slowest = position
  for other = 0, target_count - 1 do slowest = min(slowest, cursor_of(other)[1]) end
  call('LTRIM', P .. 'outbox', slowest - (outbox_end - call('LLEN', P .. 'outbox')), -1)
  save()
  return true
end

function steps.overview()
  return { now, terms, waiting, call('ZCARD', P .. 'delayed'), call('HLEN', P .. 'leases'),
    call('LLEN', P .. 'outbox'), seeded, call('ZRANGE', P .. 'workers', 0, -1, 'WITHSCORES') }
end

local needs_no_run = { begin = true, set_status = true, get = true, scan = true }
if generation == 0 and not needs_no_run[ARGV[1]] then
  return redis.error_reply('the run is gone: Redis was emptied, or restarted without persistence')
end
return cmsgpack.pack(steps[ARGV[1]](unpack(cmsgpack.unpack(ARGV[2]))) or false)
