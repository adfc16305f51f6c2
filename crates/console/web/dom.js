// Describes elements as values, and patches the page to match. Focus, selection and scrolling survive each refresh.
// A string only ever becomes a text node or an attribute's value, so names from callers cannot become markup.

const SVG_TAGS = new Set(['svg', 'path', 'line']);

/** `h('td.number', {title}, ...children)`. The props may be left out, and so may a child, as null or false. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split('.');
  const props = rest[0]?.constructor === Object && !rest[0].tag ? { ...rest.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(' ') || null;
  const children = rest.flat(Infinity).filter((child) => child != null && child !== false);
  return { tag, props, children: children.map((child) => (child.tag ? child : { tag: '#text', text: String(child) })) };
}

export function render(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, h('root', ...children).children);
  // A row that moves loses the focus.
  if (focused?.isConnected && document.activeElement === document.body) focused.focus({ preventScroll: true });
}

function patchChildren(parent, wanted) {
  const spare = Map.groupBy(parent.childNodes, (node) => node.identity);
  const nodes = wanted.map((child) => {
    const identity = `${child.tag} ${child.props?.key ?? ''}`;
    return spare.get(identity)?.shift() ?? Object.assign(create(child.tag), { identity });
  });
  for (const unused of spare.values()) unused.forEach((node) => node.remove());
  let next = parent.firstChild;
  nodes.forEach((node, index) => {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    patch(node, wanted[index]);
  });
}

function create(tag) {
  if (tag === '#text') return document.createTextNode('');
  return SVG_TAGS.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
}

function patch(node, { text, props, children }) {
  if (!props) {
    if (node.data !== text) node.data = text;
    return;
  }
  // Children go first, since a select cannot take a value before it has the option.
  patchChildren(node, children);
  const old = node.props ?? {};
  for (const name of Object.keys({ ...old, ...props })) {
    const value = props[name];
    if (name === 'key' || value === old[name]) continue;
    if (name.startsWith('on') || name === 'value' || name === 'checked') {
      if (node[name] !== value) node[name] = value ?? null;
    } else if (name === 'style') node.style.cssText = value ?? '';
    else if (value == null || (value === false && !name.startsWith('aria-'))) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  node.props = props;
}

/** Asks the page to draw again from what it has, or to fetch first. Removing an element can ask, in the middle of a draw. */
export const redraw = () => queueMicrotask(() => dispatchEvent(new Event('redraw')));
export const refresh = () => dispatchEvent(new Event('refresh'));
