/*
 * A direct wait object until its close. A waiter calls `wait`, with room for one completion, until
 * it hears of the close. A fence passes once the CQ is polled, without waiting for the waiters.
 *
 * -DFENCE          There is a fence before the close.
 * -DSHARED_BELL    Another queue's recall rings the bell.
 * -DSECOND_WAITER  Another waiter makes one call, which has a deadline and may meet a failure.
 * -DEVENT_ON_ARMING and -DNO_... are as in dispatch.pml. The mutants leave out:
 *
 *   NO_BELL              Ringing the bell for a recall.
 *   NO_LOOK_AT_PLACE     A waiter's check for a recall, between taking a bell and sleeping.
 *   NO_NOTICE_OF_RETURN  Telling the core that a recalled token is back.
 *   NO_WAKE_ON_LENDING   Waking a waiter when the core leaves the token for it.
 *   NO_WAKE_ON_LEAVING   Waking the next waiter when one returns.
 *   NO_LOOK_AT_LIST      Taking what the core has polled, before a waiter polls for itself.
 *   NO_END_OF_WATCHING   Giving up the channel together with the token.
 *
 * The device, the core's polling and the close follow the same files under runtime/ as in
 * dispatch.pml, and the loan as in lending.pml. The other parts follow:
 *
 *   poll_cq, sleep_on_channel, put_token_back, ring  core/direct_wait.cc, core/bells.h
 *   waiter, poll_directly, wake_one                  delivery/wait_list.cc
 */

#ifdef SECOND_WAITER
#define WAITERS 2
#else
#define WAITERS 1
#endif
#ifndef COMPLETIONS
#define COMPLETIONS 2
#endif
#define BELLS 5 /* The first stands for none, and three can be rung. */
#define CORE 2  /* As a holder of the token. The waiters are 0 and 1. */
#define NOBODY 3
#define has_deadline (me == 1)

mtype = { HOT, COLD, LENT, SPENT, AT_CORE, SHELF, WAITER, RECALLED, RETURNED };

/* The device. */
byte added, polled, unread_events;
bool cq_armed;

/* What is in the core's mailbox, and QueueState. */
bool notice, fence_call, closing, held;

/* DirectWait and Bells. */
mtype place = AT_CORE;
bool waiter_armed, failed;
byte bell, newest_bell;
bool rung[BELLS], readable[BELLS];

/* The WaitList. `changed` says whether `changes_` has moved since that waiter read it. */
byte listed, waiters;
bool ended, changed[2] = true, asleep[2];

/* For the assertions only. */
byte holder = CORE, taken, due_at_close;

inline fire() {
  if
  :: cq_armed -> cq_armed = false; unread_events++
  :: else
  fi
}

inline arm(who) {
  assert(holder == who);
  cq_armed = true;
#ifdef EVENT_ON_ARMING
  if
  :: polled < added -> fire()
  :: else
  fi
#endif
}

inline ring(which) {
  if
  :: d_step { which != 0 && !rung[which] -> rung[which] = true; ringing = which };
    d_step { readable[ringing] = true; ringing = 0 }
  :: which == 0 || rung[which]
  fi
}

inline wake_one() {
  if
  :: waiters != 0 ->
    d_step { changed[0] = true; changed[1] = true };
    if
    :: d_step { asleep[0] -> asleep[0] = false }
    :: d_step { asleep[1] -> asleep[1] = false }
    :: !asleep[0] && !asleep[1]
    fi
  :: else
  fi
}

inline copy_out() {
  if
  :: listed > 0 -> listed--; taken++; got = true
  :: else
  fi
}

inline renew_bell() {
  if
  :: bell == 0 || rung[bell] ->
    d_step {
      newest_bell = newest_bell + (newest_bell == 0 || rung[newest_bell]);
      new_bell = newest_bell
    };
    d_step { bell = new_bell; new_bell = 0 }
  :: else
  fi
}

/* DirectWait::sleep. */
inline sleep_on_channel() {
  renew_bell();
  if
#ifdef NO_LOOK_AT_PLACE
  :: skip;
#else
  :: place != WAITER
  :: place == WAITER;
#endif
end_on_channel:
    if
    :: d_step { unread_events > 0 -> assert(holder == me); unread_events--; waiter_armed = false }
    :: readable[bell]
    :: d_step { has_deadline -> expired = true }
    fi
  fi
}

/* DirectWait::poll. */
inline poll_cq() {
  do
  :: place != WAITER -> break
  :: place == WAITER ->
    if
    :: d_step {
         polled < added ->
         assert(holder == me && taken == polled);
         polled++; taken++; got = true
       };
      break
    :: d_step { polled == added -> assert(holder == me) };
      if
      :: expired -> break
      :: !expired && waiter_armed -> sleep_on_channel()
      :: d_step { !expired && !waiter_armed -> arm(me); waiter_armed = true }
      :: d_step { !expired && has_deadline -> failed = true }; break /* Any call may fail. */
      fi
    fi
  od
}

inline put_token_back() {
  if
  :: d_step { !failed && place == WAITER -> place = SHELF; holder = NOBODY }
  :: d_step { failed || place != WAITER -> place = RETURNED; holder = NOBODY };
#ifndef NO_NOTICE_OF_RETURN
    notice = true
#endif
  fi
}

inline poll_directly() {
  if
  :: d_step { place == SHELF -> place = WAITER; assert(holder == NOBODY); holder = me };
#ifndef NO_LOOK_AT_LIST
    d_step { copy_out() };
#endif
    if
    :: !got -> poll_cq()
    :: else
    fi;
    put_token_back()
  :: place != SHELF
  fi
}

inline sleep_until_copied() {
  do
  :: d_step { changed[me] = false; saw_end = ended };
    d_step { copy_out(); saw_end = saw_end && !got };
    if
    :: got || saw_end -> break
    :: else -> poll_directly()
    fi;
    if
    :: got || expired -> break
    :: d_step { !got && !expired -> asleep[me] = !changed[me]; changed[me] = true };
end_on_futex:
      if
      :: !asleep[me]
      :: d_step { has_deadline -> expired = true; asleep[me] = false }
      fi
    fi
  od
}

/* WaitList::take, whose first look at the list is like the second. */
active [WAITERS] proctype waiter() {
  byte me = _pid, new_bell;
  bool expired, got, saw_end;

  do
  :: waiters++;
    sleep_until_copied();
    atomic {
      assert(!saw_end || (taken == polled && taken >= due_at_close));
      waiters--; changed[me] = true; got = false; expired = false
    };
#ifndef NO_WAKE_ON_LEAVING
    wake_one();
#endif
    if
    :: has_deadline || saw_end -> break
    :: else
    fi
  od
}

/* Completes at any moment, during the close too. */
active proctype adapter() {
end:
  do
  :: d_step { added < COMPLETIONS -> added++; fire() }
  od
}

#ifdef SHARED_BELL
/* Another queue's recall. The core makes it, but may do so at any point of a waiter's call. */
active proctype other_queue() {
  byte ringing;

  ring(bell)
}
#endif

inline make_hot() {
  if
  :: d_step { heat != LENT -> heat = (heat == COLD -> HOT : heat) }
  :: d_step {
       heat == LENT && (place == SHELF || place == RETURNED) ->
       assert(holder == NOBODY);
       place = AT_CORE; holder = CORE; waiter_armed = false; heat = HOT;
       bell = (rung[bell] -> 0 : bell)
     }
  :: d_step { heat == LENT && place == WAITER -> place = RECALLED };
#ifndef NO_BELL
    ring(bell)
#endif
  :: heat == LENT && place == RECALLED
  fi
}

inline lend() {
  heat = LENT;
#ifndef NO_END_OF_WATCHING
  watching = false;
#endif
  waiter_armed = armed; armed = false; holder = NOBODY; place = SHELF
}

inline on_empty() {
  if
  :: d_step { fence_waits -> fence_waits = false; held = false; notice = notice || closing }
  :: !fence_waits
  fi;
  if
  :: d_step { last_polls -> heat = SPENT; bell = 0; ended = true };
    d_step { changed[0] = true; changed[1] = true; asleep[0] = false; asleep[1] = false }
  :: !last_polls /* The spin window is still open. */
  :: d_step { !last_polls && armed -> heat = COLD }
  :: d_step { !last_polls && !armed -> arm(CORE); armed = true; watching = true }
  fi
}

#define may_lend (!saw_closing && !fence_waits && !failed)

/* Where the real loop goes by the clock or takes things in turn, this one may go any way. */
active proctype core() {
  mtype heat = HOT;
  bool armed, watching, saw_closing, fence_waits, last_polls;
  byte ringing;

end:
  do
  :: d_step { heat == HOT && may_lend -> lend() };
#ifndef NO_WAKE_ON_LENDING
    wake_one()
#endif
  :: d_step {
       heat == HOT && !may_lend && polled < added ->
       assert(holder == CORE);
       polled++; listed++
     };
    wake_one()
  :: d_step { heat == HOT && !may_lend && polled == added -> assert(holder == CORE) }; on_empty()
  :: d_step {
       notice && heat != SPENT ->
       notice = false; saw_closing = closing; last_polls = closing && !held
     };
    make_hot()
  :: d_step { fence_call -> fence_call = false; fence_waits = true }; make_hot()
  :: d_step {
       watching && unread_events > 0 ->
       assert(holder == CORE);
       unread_events--; armed = false; failed = false; heat = (heat == COLD -> HOT : heat)
     }
  od
}

/* Closes at any moment, or waits until nothing else can move: then no work may be left. */
active proctype host() {
#ifdef FENCE
  d_step { held = true; fence_call = true };
#endif
  if
  :: skip
  :: skip; timeout; assert(taken == added && !held)
  fi;
  d_step { closing = true; due_at_close = added; notice = true };
  timeout;
  assert(ended && waiters == 0 && holder == CORE)
}
