// The admin API. The token lasts as long as the tab.

const BASE = new URL('../api/', import.meta.url);
const TOKEN = `sentinel token ${BASE.pathname}`;

export const hasToken = () => sessionStorage.getItem(TOKEN) != null;
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);

/** `fleet`, or null for this process. Reads take it unless they name their own. */
export const scope = { value: null };

/** A read that hangs is given up soon, so that the page notices when the process is back. */
const PATIENCE_MS = { GET: 8000, other: 30_000 };

/** `isOurs` says that it is the answer of the console, or of the application that guards it, and not of something between. */
class ApiError extends Error {
  constructor({ status, headers }, text) {
    const isProblem = headers.get('content-type') === 'application/problem+json';
    const isPlain = status < 500 && /^text\/plain/.test(headers.get('content-type')) && text.length < 500;
    const problem = isProblem ? JSON.parse(text) : { detail: isPlain ? text : `something other than the console answered, with HTTP ${status}.` };
    super(problem.detail);
    // An application that guards the console may answer 401 too, and no token would satisfy it.
    const wantsToken = status === 401 && headers.get('www-authenticate') === 'Bearer realm="tower-sentinel"';
    Object.assign(this, { status, problem, wantsToken, isOurs: isProblem || isPlain });
  }
}

// A flowId may have more digits than a JavaScript number holds. The server reads it from text just as well.
const keepDigits = (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) ? context.source : value;

export async function request(method, path, { query = {}, body, headers = {} } = {}) {
  const url = new URL(path, BASE);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  const authorization = hasToken() ? { authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  let response, text;
  try {
    response = await fetch(url, {
      method,
      headers: { 'content-type': 'application/json', ...authorization, ...headers },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(PATIENCE_MS[method] ?? PATIENCE_MS.other),
    });
    text = await response.text();
  } catch {
    const doubt = method === 'GET' ? '' : ' The change may or may not have been made.';
    throw Object.assign(new Error(`the process does not answer.${doubt}`), { isOurs: false });
  }
  if (!response.ok || response.headers.get('content-type') !== 'application/json') throw new ApiError(response, text);
  return { data: JSON.parse(text, keepDigits), etag: response.headers.get('etag') };
}

export const get = async (path, query) => (await request('GET', path, { query: { scope: scope.value, ...query } })).data;

/** Replaces the rule `before` by `after` in one list of the document; either may be null. Others' edits of other rules are kept. */
export class Edit {
  static async prepare(list, before, after) {
    const { data: document, etag } = await request('GET', 'rules');
    const rules = (document[list] ??= []);
    const index = before ? rules.map(fingerprint).indexOf(fingerprint(before)) : rules.length;
    if (index < 0) throw new Error('Someone else has changed or deleted this rule. Close this and look again.');
    rules.splice(index, before ? 1 : 0, ...(after ? [after] : []));
    return Object.assign(new Edit(), { list, before, after, document, etag, index });
  }

  /** An error's `own` says whether it is about the rule `after`. */
  async send(method, path, options) {
    try {
      return (await request(method, path, { body: this.document, ...options })).data;
    } catch (error) {
      throw Object.assign(error, { own: this.after != null && error.problem?.list === this.list && error.problem.index === this.index });
    }
  }

  /** The warnings that the edit brings about, and what else it would do. Nothing changes. */
  async check() {
    const { consequences } = await this.send('POST', 'rules/check');
    // Alone, since a document's warnings are capped.
    const warningsOf = async (rule) => {
      const body = { apiGroups: this.document.apiGroups, [this.list]: [rule] };
      const { warnings } = rule ? await this.send('POST', 'rules/check', { body }) : { warnings: [] };
      return warnings.filter(({ list }) => list === this.list).map(({ field, message }) => ({ field, message }));
    };
    const [old, now] = await Promise.all([this.before, this.after].map(warningsOf));
    return { consequences, warnings: now.filter((warning) => !old.map(fingerprint).includes(fingerprint(warning))) };
  }

  apply(query) {
    return this.send('PUT', 'rules', { query, headers: { 'if-match': this.etag } });
  }
}

/** The same text for equal rules, whatever the order of their fields. */
export const fingerprint = (rule) =>
  JSON.stringify(rule, (_, value) => (value?.constructor === Object ? Object.entries(value).sort() : value));
