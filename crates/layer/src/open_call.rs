//! A call whose response has started, and whose body has not ended.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use http::{HeaderMap, Response};
use http_body::Body;
use tower_sentinel_core::{Blocked, Entry, Outcome, TimedOut};

use crate::{
    classify::{AtEnd, Classified, Classifier},
    deadline::Deadline,
    grpc, pause,
    running::Running,
};

pub(crate) struct OpenCall {
    pub(crate) entry: Entry,
    /// Without it, an outcome that is still open is a success if the body ends whole.
    at_end: Option<AtEnd>,
    /// Only an outbound call's covers the body.
    deadline: Option<Box<Deadline>>,
    max_pause: Option<Duration>,
    is_outbound: bool,
    pub(crate) is_grpc: bool,
}

impl OpenCall {
    /// Records what the head of `response` says of the call. Returns what to keep, unless the call is over.
    #[inline]
    pub(crate) fn new<B: Body>(
        running: &mut Running,
        response: &mut Response<B>,
        classifier: &Classifier,
    ) -> Option<Box<Self>> {
        let (mut entry, &Classifier { is_outbound, max_pause, .. }) = (running.finish(), classifier);
        // A refusal of our own, further in, is not the upstream's word.
        if max_pause.is_some() && response.extensions().get::<Blocked>().is_none() {
            let pause = pause::in_head(response.status(), response.headers(), entry.clock().now());
            obey(&mut entry, pause, max_pause);
        }
        let length = response.body().size_hint().exact();
        // A server's body of known length is nearly always in memory. That is worth checking only if a slot is at stake.
        let is_whole = if is_outbound { length == Some(0) } else { length.is_some() && !entry.holds_place() };
        let at_end = match classifier.classify(response, length.is_none_or(|length| length == 0)) {
            Classified::Now(outcome) if is_whole || response.body().is_end_stream() => {
                entry.set_outcome(outcome);
                return None;
            }
            Classified::Now(Outcome::Success) if is_outbound => {
                entry.stop_clock();
                None
            }
            Classified::Now(outcome) => {
                entry.complete(outcome);
                None
            }
            Classified::AtEnd(at_end) if response.body().is_end_stream() => {
                entry.set_outcome(at_end(None));
                return None;
            }
            Classified::AtEnd(at_end) => {
                entry.stop_clock();
                Some(at_end)
            }
        };
        let deadline = running.deadline.take().filter(|_| is_outbound);
        let is_grpc = deadline.is_some() && grpc::content_type(response.headers()).is_some();
        let mut call = Box::new(Self { entry, at_end, deadline, max_pause, is_outbound, is_grpc });
        call.note_progress();
        Some(call)
    }

    /// The head or some data has come. A client that has no use for the rest leaves a success.
    pub(crate) fn note_progress(&mut self) {
        if self.is_outbound {
            self.entry.set_outcome(Outcome::Success);
        }
        self.deadline.iter_mut().for_each(|deadline| deadline.note_frame(self.entry.clock()));
    }

    /// The body has nothing yet. A reader that gives up now leaves the call cancelled.
    pub(crate) fn poll_deadline(&mut self, cx: &mut Context<'_>) -> Poll<TimedOut> {
        self.entry.set_outcome(Outcome::Cancelled);
        self.deadline.as_mut().map_or(Poll::Pending, |deadline| deadline.poll(cx))
    }

    pub(crate) fn end(mut self, trailers: Option<&HeaderMap>) {
        obey(&mut self.entry, trailers.and_then(pause::in_grpc_status), self.max_pause);
        self.entry.set_outcome(self.at_end.map_or(Outcome::Success, |at_end| at_end(trailers)));
    }
}

fn obey(entry: &mut Entry, pause: Option<Duration>, max_pause: Option<Duration>) {
    if let (Some(pause), Some(max_pause)) = (pause, max_pause) {
        entry.pause_resource(pause.min(max_pause));
    }
}
