// The call tree: each entrance, and the resources that were called through it.

import { get } from '../api.js';
import { h, redraw } from '../dom.js';
import { count } from '../format.js';
import { Listing } from '../listing.js';
import { FIGURES, badge, button, card, heading, icon, name, resourceLink, table } from '../parts.js';

const listing = new Listing();
const collapsed = new Set();

/** A search shows all its matches. */
const isCollapsed = (path) => collapsed.has(path) && listing.query.search.trim() === '';

/** A route is its own entrance, and two rows would say the same. */
function merged(entrance) {
  const [only, ...others] = entrance.children;
  const isRoute = only?.name === entrance.name && others.length + entrance.omitted === 0;
  return isRoute ? only : { ...entrance, plain: true };
}

function flatten(node, parentPath, depth) {
  const path = parentPath + JSON.stringify(node.name);
  const below = isCollapsed(path) ? [] : node.children.flatMap((child) => flatten(child, path, depth + 1));
  return [{ ...node, path, depth }, ...below];
}

function label({ name: text, path, depth, children, omitted, plain }) {
  const toggle = () => {
    if (!collapsed.delete(path)) collapsed.add(path);
    redraw();
  };
  const props = { class: 'toggle', 'aria-expanded': !isCollapsed(path), 'aria-label': `Calls below ${text}` };
  return h('div.inline', { style: `padding-left:${depth * 22}px` },
    children.length ? button(icon('m9 6 6 6-6 6'), toggle, props) : h('span.toggle'),
    h(depth ? 'span' : 'b', plain ? name(text) : resourceLink(text)),
    depth === 0 && badge('entrance'),
    omitted > 0 && badge(`${count(omitted)} quieter not shown`, 'info'));
}

export default {
  load: () => get('tree', { search: listing.query.search }),
  render: (root) => [
    heading('Call tree', 'Each entrance, and the resources that its calls went on to enter.'),
    card('Entrances', listing.search('Search the tree'),
      table({
        columns: [{ label: 'Name', wide: true, cell: label }, ...Object.values(FIGURES)],
        page: { rows: root.children.flatMap((entrance) => flatten(merged(entrance), '', 0)) },
        listing,
        key: (row) => row.path,
        empty: 'No call has been made yet.',
      }),
      root.omitted > 0 && h('footer.pager.muted', `${count(root.omitted)} quieter entrances are not shown. A search finds them.`)),
  ],
};
