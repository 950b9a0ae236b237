import { type Key, splitKey } from '../store/records.ts';
import { CHANGES_KEPT, type SealedRow } from '../store/storage.ts';
import { LUA_NOW, script } from './script.ts';

/**
 * The keys of a Store, in the order in which every script gets them.
 * - meta: a hash of format, keyId, epoch, the last version given out, and the state that `changes` leads up to
 * - rows: a hash from `Kind/name` to four lines: version, claims, sealed private part, resource
 * - index: the same `Kind/name`s in a sorted set, for their order
 * - claims: a hash from claim to `Kind/name`
 * - heartbeats: a hash from `Kind/name` to a time
 * - changes: the latest writes and deletions as `version Kind/name`, in a sorted set by version
 */
export const storeKeys = (tag: string): string[] =>
  ['meta', 'rows', 'index', 'claims', 'heartbeats', 'changes'].map((name) => `${tag}:store:${name}`);

/** A row's lines but the first, which the server adds. */
export const packRow = ({ claims, sealed, resource }: SealedRow): string =>
  `${JSON.stringify(claims)}\n${sealed}\n${resource}`;

export function unpackRow(key: Key, packed: string): SealedRow {
  const [version, claims = '', sealed = '', resource = ''] = packed.split('\n');
  return { ...splitKey(key), version: Number(version), claims: JSON.parse(claims), sealed, resource };
}

const NAMES = 'local meta, rows, index, claims, heartbeats, changes = unpack(KEYS)';

/** ARGV[1] is the epoch that the process started in. A restore begins a new one, and so shuts older processes out. */
const fenced = <Reply>(lua: string) =>
  script<Reply>(`${NAMES}
local epoch = redis.call('HGET', meta, 'epoch')
if not epoch then return redis.error_reply('EMPTIED the Store is gone') end
if epoch ~= ARGV[1] then return redis.error_reply('REPLACED the Store is another') end
${lua}`);

/**
 * During an upgrade, a release that keeps no `changes` may still be writing. Each write of its moves the version, and
 * each deletion the number of rows, so the two together show whether `changes` is whole.
 */
const STATE = `
local function state() return (redis.call('HGET', meta, 'version') or '0') .. ' ' .. redis.call('HLEN', rows) end
local function isLogged() return redis.call('HGET', meta, 'logged') == state() end`;

const WRITING = `${LUA_NOW}${STATE}
local function head(packed)
  if not packed then return '0', {} end
  local version, held = string.match(packed, '^(%d+)\\n([^\\n]*)')
  return version, cjson.decode(held)
end

local function wanted(body) return cjson.decode(string.match(body, '^[^\\n]*')) end

-- Versions keep up with the clock, so that none repeats even after the server has lost its latest writes.
local function nextVersion()
  local last = tonumber(redis.call('HGET', meta, 'version') or 0)
  local version = string.format('%.0f', math.max(last + 1, now * 1000))
  redis.call('HSET', meta, 'version', version)
  return version
end

local function write(key, body)
  local version = nextVersion()
  redis.call('HSET', rows, key, version .. '\\n' .. body)
  redis.call('ZADD', index, 0, key)
  for _, claim in ipairs(wanted(body)) do redis.call('HSET', claims, claim, key) end
  return version
end`;

type WriteReply =
  ['done', versions: string[]] | ['conflict', Key] | ['taken', claim: string, holder: Key] | ['failed', reason: string];

export const scripts = {
  exists: script<number>(`${NAMES} return redis.call('EXISTS', meta)`),

  /** Takes format, keyId and epoch for a Store that is new (none is made for an empty keyId), and gives those that hold. */
  bind: script<[format: string | null, keyId: string, epoch: string]>(`${NAMES}
if ARGV[2] ~= '' and redis.call('EXISTS', meta) == 0 then
  redis.call('HSET', meta, 'format', ARGV[1], 'keyId', ARGV[2], 'epoch', ARGV[3])
end
return redis.call('HMGET', meta, 'format', 'keyId', 'epoch')`),

  rows: fenced<(string | null)[]>(`return redis.call('HMGET', rows, unpack(ARGV, 2))`),
  holders: fenced<(Key | null)[]>(`return redis.call('HMGET', claims, unpack(ARGV, 2))`),
  lastSeen: fenced<string | null>(`return redis.call('HGET', heartbeats, ARGV[2])`),
  touch: fenced<number>(`return redis.call('HSET', heartbeats, ARGV[2], ARGV[3])`),

  /** Takes the two ends of a range of keys. */
  keys: fenced<Key[]>(`return redis.call('ZRANGEBYLEX', index, ARGV[2], ARGV[3])`),

  /** Takes the two ends of a range of keys, and a limit. */
  list: fenced<[Key, string][]>(`
local found = {}
for i, key in ipairs(redis.call('ZRANGEBYLEX', index, ARGV[2], ARGV[3], 'LIMIT', 0, ARGV[4])) do
  found[i] = {key, redis.call('HGET', rows, key)}
end
return found`),

  /** Takes the two ends of a range of keys. Gives each key and its version as one JSON text, which is quick to read. */
  versions: fenced<string>(`
local found = {}
for i, key in ipairs(redis.call('ZRANGEBYLEX', index, ARGV[2], ARGV[3])) do
  found[i] = {key, string.match(redis.call('HGET', rows, key), '^%d+')}
end
return #found == 0 and '[]' or cjson.encode(found)`),

  /**
   * Makes transactions in turn, and gives a reply for each. A transaction is a number of rows and then, for each row,
   * a verb (put, delete or check), a key, its expected version and a body.
   */
  write: fenced<WriteReply[]>(`${WRITING}
local hasWritten = false

local function transact(first, last)
  local steps, taken, versions = {}, {}, {}
  for i = first, last, 4 do
    local version, held = head(redis.call('HGET', rows, ARGV[i + 1]))
    if version ~= ARGV[i + 2] then return {'conflict', ARGV[i + 1]} end
    table.insert(steps, {verb = ARGV[i], key = ARGV[i + 1], body = ARGV[i + 3], held = held})
  end
  for _, step in ipairs(steps) do
    for _, claim in ipairs(step.verb == 'put' and wanted(step.body) or {}) do
      local holder = taken[claim] or redis.call('HGET', claims, claim)
      if holder and holder ~= step.key then return {'taken', claim, holder} end
      taken[claim] = step.key
    end
  end
  if not hasWritten and not isLogged() then redis.call('DEL', changes) end
  for _, step in ipairs(steps) do
    for _, claim in ipairs(step.verb ~= 'check' and step.held or {}) do redis.call('HDEL', claims, claim) end
    if step.verb == 'put' then table.insert(versions, write(step.key, step.body)) end
    if step.verb == 'delete' then
      redis.call('HDEL', rows, step.key)
      redis.call('ZREM', index, step.key)
      redis.call('HDEL', heartbeats, step.key)
    end
    if step.verb ~= 'check' then
      local version = step.verb == 'put' and versions[#versions] or nextVersion()
      redis.call('ZADD', changes, version, version .. ' ' .. step.key)
    end
  end
  hasWritten = true
  return {'done', versions}
end

local replies, at = {}, 2
while at <= #ARGV do
  local last = at + 4 * ARGV[at]
  -- A full server refuses a new row, and must still make the deletion that follows it.
  local ok, reply = pcall(transact, at + 1, last)
  if not ok then
    local reason = type(reply) == 'table' and reply.err or reply
    -- The client reconnects after a failover only if it gets this as an error.
    local readOnly = string.match(reason, 'READONLY .*')
    if readOnly then return redis.error_reply(readOnly) end
    reply = {'failed', reason}
  end
  table.insert(replies, reply)
  at = last + 1
end
if hasWritten then
  redis.call('ZREMRANGEBYRANK', changes, 0, ${-CHANGES_KEPT - 1})
  redis.call('HSET', meta, 'logged', state())
end
return replies`),

  probe: fenced<number>(`${LUA_NOW} return redis.call('HSET', meta, 'probe', now)`),

  /** Takes a kind and an earlier state. Gives the present state and, if it can tell, the names that changed in between. */
  changes: fenced<[cursor: string, names?: string[]]>(`${STATE}
local prefix, cursor, present = ARGV[2] .. '/', ARGV[3], state()
if cursor == present then return {present, {}} end
local version = string.match(cursor, '^%d+')
-- The cursor's own entry is missing if it was trimmed, or if the server has gone back to an older snapshot.
if not version or not isLogged() or redis.call('ZCOUNT', changes, version, version) == 0 then return {present} end
local names = {}
for _, entry in ipairs(redis.call('ZRANGEBYSCORE', changes, '(' .. version, '+inf')) do
  local key = string.match(entry, ' (.*)')
  if string.sub(key, 1, #prefix) == prefix then table.insert(names, string.sub(key, #prefix + 1)) end
end
return {present, names}`),

  /** Takes the new epoch and keyId, the expendable kinds, then keys and bodies in turn. Gives a key that is in the way. */
  replace: fenced<Key | null>(`${WRITING}
local expendable = {}
for _, kind in ipairs(cjson.decode(ARGV[4])) do expendable[kind] = true end
for _, key in ipairs(redis.call('ZRANGE', index, 0, -1)) do
  if not expendable[string.match(key, '^[^/]*')] then return key end
end
redis.call('HSET', meta, 'epoch', ARGV[2], 'keyId', ARGV[3])
redis.call('DEL', rows, index, claims, heartbeats, changes)
for i = 5, #ARGV, 2 do write(ARGV[i], ARGV[i + 1]) end
return false`),
};
