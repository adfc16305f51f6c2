// The admin API. The token lasts as long as the tab.

const BASE = new URL('../api/', import.meta.url);
const TOKEN = `sentinel token ${BASE.pathname}`;

export const hasToken = () => sessionStorage.getItem(TOKEN) != null;
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);

class ApiError extends Error {
  constructor({ status, headers }, problem) {
    super(problem.detail);
    // An application that guards the console may answer 401 too, and no token would satisfy it.
    const wantsToken = status === 401 && headers.get('www-authenticate') === 'Bearer realm="tower-sentinel"';
    Object.assign(this, { status, problem, wantsToken });
  }
}

// A flowId may have more digits than a JavaScript number holds. The server reads it from text just as well.
const keepDigits = (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) ? context.source : value;

export async function request(method, path, { query = {}, body, headers = {} } = {}) {
  const url = new URL(path, BASE);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  const authorization = hasToken() ? { authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  const response = await fetch(url, {
    method,
    headers: { 'content-type': 'application/json', ...authorization, ...headers },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(30_000),
  });
  const text = await response.text();
  if (response.ok) return { data: JSON.parse(text, keepDigits), etag: response.headers.get('etag') };
  const isProblem = response.headers.get('content-type') === 'application/problem+json';
  throw new ApiError(response, isProblem ? JSON.parse(text) : { detail: text || `HTTP ${response.status}` });
}

export const get = async (path, query) => (await request('GET', path, { query })).data;

/**
 * Replaces the rule `before` by `after` in one list of the document; either may be null. Others' edits of other
 * rules are kept. An error's `own` says whether it is about `after`.
 */
export async function replaceRule(list, before, after, query = {}) {
  const { data: document, etag } = await request('GET', 'rules');
  const rules = (document[list] ??= []);
  const index = before ? rules.map(fingerprint).indexOf(fingerprint(before)) : rules.length;
  if (index < 0) throw new Error('Someone else has changed or deleted this rule. Close this and look again.');
  rules.splice(index, before ? 1 : 0, ...(after ? [after] : []));
  const isOwn = (cause) => after != null && cause?.list === list && cause.index === index;
  try {
    const { data } = await request('PUT', 'rules', { query, body: document, headers: { 'if-match': etag } });
    return { ...data, warnings: data.warnings.filter(isOwn) };
  } catch (error) {
    throw Object.assign(error, { own: isOwn(error.problem) });
  }
}

/** The same text for equal rules, whatever the order of their fields. */
export const fingerprint = (rule) =>
  JSON.stringify(rule, (_, value) => (value?.constructor === Object ? Object.entries(value).sort() : value));
