// All inbound traffic, and the table of resources.

import { get } from '../api.js';
import { charts } from '../chart.js';
import { h } from '../dom.js';
import { editRule } from '../editor.js';
import { count, duration, plural, threshold } from '../format.js';
import { Listing } from '../listing.js';
import { FIGURES, badge, breakerBadge, button, card, heading, notice, optional, resourceLink, table, tiles } from '../parts.js';

const listing = new Listing(50, { sort: 'minutePassed' });

function limit({ limits: { thresholds, more }, adaptiveLimit }) {
  const isFound = adaptiveLimit != null && thresholds.every((one) => one.count != null);
  const lines = [...thresholds, ...(isFound ? [{}] : [])].map((one) => threshold(one, adaptiveLimit));
  return lines.length ? [...lines, more > 0 && `and ${count(more)} more`].map((line) => line && h('div.threshold', line)) : null;
}

const COLUMNS = [
  {
    label: 'Resource',
    sort: 'name',
    wide: true,
    cell: ({ name, type, breaker }) => h('div.inline.wrap',
      resourceLink(name),
      type !== 'common' && badge(type),
      breaker != null && breaker !== 'closed' && breakerBadge(breaker, 'breaker ')),
  },
  { label: 'Limit', numeric: true, cell: (row) => optional(limit(row)) },
  ...Object.values(FIGURES),
];

function alerts({ reloadFailures, resourceOverflows, keyEvictions, ejectedEndpoints, cluster, fleet }) {
  return [
    fleet?.quiet > 0 && `${plural(fleet.quiet, 'replica')} went quiet. The Replicas page says which.`,
    fleet?.otherRules > 0 && `Other rules than this process's are in force on ${plural(fleet.otherRules, 'replica')}.`,
    fleet?.unreadable > 0 && `The figures leave out ${plural(fleet.unreadable, 'replica')} of another version.`,
    fleet?.omittedResources > 0 && 'Some replicas have too many resources to report, so the figures of the quietest are missing or too low.',
    cluster.state === 'falling-back' && 'The token service does not answer, so the fleet is not sharing its limits.',
    ejectedEndpoints > 0 && `Clients have ejected ${plural(ejectedEndpoints, 'endpoint')}. The Breakers page lists them.`,
    reloadFailures > 0 && `${plural(reloadFailures, 'rule reload')} failed since the start, which left the old rules in force. The log has the cause.`,
    resourceOverflows > 0 && 'There are more resource names than the cap. The rest are counted under __overflow__.',
    keyEvictions > 0 && `${plural(keyEvictions, 'key')} had to be forgotten, because a rule had more than its cap.`,
  ].filter(Boolean).map((text) => notice('warn', text));
}

function scope({ cluster: { state, replicas }, fleet: shown }) {
  if (shown) return `All inbound calls of ${plural(shown.live, 'replica')}.`;
  const fleet = { connected: ` The fleet shares its limits over ${plural(replicas, 'replica')}.`, connecting: ' It is joining the fleet.' };
  return `All inbound calls of this process.${fleet[state] ?? ''}`;
}

export default {
  load: () => Promise.all([get('inbound'), get('resources', listing.query)]),
  render: ([inbound, page], status) => [
    heading('Overview', scope(status), button('Add rule', () => editRule(status, {}), { class: 'primary' })),
    alerts(status),
    tiles(inbound.stats, status.schedulingDelayMs == null ? null : `${duration(status.schedulingDelayMs)} scheduling delay`),
    charts(inbound.history, inbound.limits),
    card('Resources', listing.search('Search resources'), table({
      columns: COLUMNS,
      page,
      listing,
      key: (row) => row.name,
      empty: 'No resource has been called yet. Each appears here with its first call.',
    })),
  ],
};
