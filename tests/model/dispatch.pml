/*
 * One pooled queue that is never lent, with one worker, from its first poll to on_closed.
 * A step is one access to shared memory, or one call into the device. A batch has one entry.
 *
 * -DEVENT_ON_ARMING: arming a CQ that holds entries raises an event, which on Soft-RoCE it does not.
 * -DCOMPLETIONS=N: a larger model.
 * -DNO_...: a mutant, which leaves out one precaution. tests/checks/model lists the cases that are
 * searched, and the error that each mutant must give.
 *
 *   NO_POLL_AFTER_ARMING   The poll between arming and going cold.
 *   NO_FINAL_ACK_FLUSH     Acking the events that are still unacked at the close.
 *   NO_LATE_ACK            Acking an event that is read after the queue has left its core.
 *   NO_LAST_LOOK_FOR_WORK  A worker's check for work, after it has said that it will sleep.
 *   NO_LOOK_AT_MAIL        The core's check of its mailbox, after it has said that it will sleep.
 *   NO_LOOK_AT_INBOX       The check that no task has arrived, as a worker marks a strand idle.
 *   NO_BACKPRESSURE_WAKE   Telling the core that a paused queue's handler has caught up.
 *   NO_LOOK_AFTER_PAUSE    The core's check of the backlog, after it has asked to be told that.
 *
 * It follows these files under runtime/. No tool checks that, so change it when they change.
 *
 *   adapter, fire                             soft/cq.cc
 *   serve, on_empty, pause                    core/polled_queue.cc
 *   reconsider                                core/polled_queue_control.cc
 *   the host's calls, notify_core, the close  queue/close.cc, queue/queue_calls.cc,
 *                                             queue/queue_state.cc
 *   the core's turn and its sleep             core/loop.cc, base/mailbox.cc
 *   read_event, ack                           core/channel.cc, device/cq.cc
 *   watch_consumer, run_task                  delivery/consumer.cc, delivery/backlog.h
 *   submit                                    pool/runner.cc, pool/runner.h
 *   advance                                   pool/run_queue.cc
 *   worker                                    pool/worker.cc, pool/turn.h
 *   fall_asleep, wake_one                     pool/idle_workers.h
 *
 * No model has a clock, so a spin window may end, a loan begin or a move be planned at any chance.
 * None reaches the limit on how much a fence or a close polls.
 */

#ifndef COMPLETIONS
#define COMPLETIONS 2
#endif
#define RING (COMPLETIONS > 2 -> 2 : 1) /* So that the last completion can find it full. */
#define ACK_BATCH 2
#define NEVER 255

mtype = { HOT, COLD, PAUSED, SPENT, NOTICE, LEAVE_CORE, ANNOUNCE, STOP, BATCH, LAST, ON_CLOSED };

/* The device. */
byte entries, unread_events, unacked_events;
bool cq_armed, cq_silenced, cq_freed;

/* The mailbox. */
chan mailbox = [3] of { mtype };
bool core_sleeping, mailbox_signal;

/* QueueState and its consumer's Backlog. */
bool closing, notice_sent, disposed, closed;
byte handled, wake_at = NEVER;

/* The strand, the run queue and the idle workers. */
chan tasks = [4] of { mtype };
byte in_inbox; /* The newest of `tasks`, which no worker has taken yet. */
bool inbox_marked = true, arrived, ready, any_ready, stopping;
bool looking, sleeping, asleep;

/* For the assertions only. */
byte added;
byte owed; /* Arrived before the close, and not yet handled. */
bool in_callback;

#define has_work (arrived || any_ready)

inline fire() {
  if
  :: cq_armed -> cq_armed = false; unread_events++
  :: else
  fi
}

inline ack(count) {
  assert(!cq_freed && unacked_events >= count);
  unacked_events = unacked_events - count
}

inline send(message) {
  mailbox!message;
  if
  :: atomic { core_sleeping -> core_sleeping = false }; mailbox_signal = true
  :: else
  fi
}

inline notify_core() {
  if
  :: atomic { !notice_sent -> notice_sent = true }; send(NOTICE)
  :: else
  fi
}

inline wake_one() {
  if
  :: !looking ->
    if
    :: sleeping -> asleep = false
    :: else
    fi
  :: else
  fi
}

inline submit(task) {
  if
  :: atomic { inbox_marked -> inbox_marked = false; tasks!task; in_inbox++ };
    d_step { assert(!arrived && !ready); arrived = true };
    wake_one()
  :: atomic { !inbox_marked -> tasks!task; in_inbox++ }
  fi
}

/* Completes at any moment, during the close too. */
active proctype adapter() {
end:
  do
  :: d_step { added < COMPLETIONS && !cq_silenced -> added++; entries++; fire() }
  od
}

#define has_room (polled - handled < RING)

inline watch_consumer() {
  do
  :: paused && !has_room ->
    wake_at = polled - RING / 2;
    if
    :: handled < polled - RING / 2 -> break
    :: else
    fi
  :: else -> wake_at = NEVER; break
  od
}

inline pause() {
  paused = true;
  watch_consumer();
#ifdef NO_LOOK_AFTER_PAUSE
  heat = PAUSED
#else
  if
  :: !has_room -> heat = PAUSED
  :: else
  fi
#endif
}

inline await_handlers() { heat = SPENT; submit(LAST) }

inline on_empty() {
  if
  :: last_polls -> await_handlers()
  :: !last_polls /* The spin window is still open. */
  :: !last_polls && armed -> heat = COLD
  :: !last_polls && !armed ->
    d_step {
      assert(!cq_freed);
      cq_armed = true;
#ifdef EVENT_ON_ARMING
      if
      :: entries > 0 -> fire()
      :: else
      fi;
#endif
#ifdef NO_POLL_AFTER_ARMING
      heat = COLD;
#endif
      armed = true
    }
  fi
}

inline serve() {
  if
  :: has_room ->
    if
    :: d_step { entries > 0 -> assert(!cq_freed); paused = false; entries--; polled++ };
      submit(BATCH)
    :: d_step { entries == 0 -> assert(!cq_freed); paused = false };
      on_empty()
    fi
  :: else -> pause()
  fi
}

inline reconsider() {
  watch_consumer();
  atomic { last_polls = closing; heat = HOT }
}

inline leave_core() {
  d_step {
#ifndef NO_FINAL_ACK_FLUSH
    ack(pending_acks);
#endif
    pending_acks = 0; attached = false; armed = false; disposed = true
  };
  if
  :: watching = false /* It was the channel's last queue. */
  :: skip
  fi
}

inline deliver_mail() {
  if
  :: mailbox?NOTICE ->
    notice_sent = false;
    if
    :: heat != SPENT -> reconsider()
    :: else
    fi
  :: mailbox?LEAVE_CORE -> leave_core()
  :: mailbox?ANNOUNCE -> submit(ON_CLOSED)
  :: mailbox?STOP -> goto stopped
  :: empty(mailbox)
  fi
}

inline read_event() {
  if
  :: d_step { watching && unread_events > 0 -> unread_events--; unacked_events++ };
    d_step {
      assert(!cq_freed); /* It reads cq_context. */
      if
      :: attached ->
        pending_acks++; armed = false; heat = (heat == COLD -> HOT : heat);
        if
        :: pending_acks == ACK_BATCH -> ack(pending_acks); pending_acks = 0
        :: else
        fi
      :: else ->
#ifndef NO_LATE_ACK
        ack(1);
#endif
        skip
      fi
    }
  :: !watching || unread_events == 0
  fi
}

/* Where the real loop goes by the clock, this one may go either way, which covers each wait mode. */
active proctype core() {
  mtype heat = HOT;
  bool armed, paused, last_polls, attached = true, watching = true;
  byte polled, pending_acks;

  do
  :: if
    :: heat == HOT -> serve()
    :: else
    fi;
    deliver_mail();
    if
    :: skip
    :: read_event()
    :: heat != HOT ->
      core_sleeping = true;
      if
#ifdef NO_LOOK_AT_MAIL
      :: skip ->
#else
      :: nempty(mailbox) -> core_sleeping = false
      :: empty(mailbox) ->
#endif
        atomic { mailbox_signal || (watching && unread_events > 0) -> mailbox_signal = false };
        core_sleeping = false;
        read_event()
      fi
    fi
  od;
stopped:
  atomic { stopping = true; asleep = false }
}

inline advance() {
  d_step { ready = ready || arrived; arrived = false };
  if
  :: task != 0 ->
    d_step {
      task = 0;
      if
#ifdef NO_LOOK_AT_INBOX
      :: len(tasks) == in_inbox -> inbox_marked = true
#else
      :: len(tasks) == 0 -> inbox_marked = true
#endif
      :: else -> ready = true
      fi
    }
  :: else
  fi;
  d_step {
    if
    :: ready ->
      assert(len(tasks) > 0 && !in_callback && !closed);
      ready = false; in_inbox = 0; tasks?task; in_callback = true
    :: else
    fi;
    any_ready = ready
  }
}

inline run_task() {
  if
  :: task == BATCH ->
    d_step { assert(!cq_silenced); in_callback = false; handled++; owed = (owed > 0 -> owed - 1 : 0) };
    if
#ifndef NO_BACKPRESSURE_WAKE
    :: handled >= wake_at ->
      if
      :: atomic { wake_at != NEVER -> wake_at = NEVER }; notify_core()
      :: else
      fi
    :: else
#else
    :: skip
#endif
    fi
  :: task == LAST -> in_callback = false; send(LEAVE_CORE)
  :: task == ON_CLOSED ->
    d_step { assert(cq_freed && owed == 0); in_callback = false; closed = true }
  fi
}

inline fall_asleep() {
  asleep = true;
  sleeping = true;
  looking = false;
#ifndef NO_LAST_LOOK_FOR_WORK
  if
  :: has_work || stopping -> asleep = false
  :: else
  fi;
#endif
  atomic { !asleep -> looking = true };
  sleeping = false
}

active proctype worker() {
  mtype task;

  do
  :: advance();
    if
    :: atomic { task != 0 -> looking = false };
      run_task();
      do /* Worker::prolong_turn, which takes no lock and may give up at any time. */
      :: d_step {
           len(tasks) > 0 ->
           assert(!in_callback && !closed);
           in_inbox = 0; tasks?task; in_callback = true
         };
        run_task()
      :: break
      od
    :: task == 0 && stopping -> break
    :: atomic { task == 0 && !stopping -> looking = true };
      if
      :: skip /* It spins. */
      :: fall_asleep()
      fi
    fi
  od
}

/* ibv_destroy_cq withdraws unread events, and then waits until those that were read are acked. */
active proctype housekeeper() {
  d_step { disposed -> cq_silenced = true; cq_armed = false; unread_events = 0 };
  d_step { unacked_events == 0 -> cq_freed = true };
  send(ANNOUNCE)
}

/* Closes at any moment, or waits until nothing else can move: then no completion may be left. */
init {
  if
  :: skip
  :: skip; timeout; assert(handled == added)
  fi;
  d_step { closing = true; owed = added - handled };
  notify_core();
  closed;
  send(STOP)
}
