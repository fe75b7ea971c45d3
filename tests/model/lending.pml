/*
 * A queue whose token travels with its strand, from its first poll to on_closed.
 * dispatch.pml has the pauses and acks, and takes the mailbox and the run queue in smaller steps.
 * Only one queue has a CQ, so two loans never meet. The recall flag is relaxed in the code, where
 * seeing it late only delays the hand-back.
 *
 * The runner is one pool of two workers, unless one of these makes the queue movable:
 *   -DTWO_POOLS  Each of two cores has a pool of one worker.
 *   -DTWO_CORES  Two cores have no workers, and run the strands themselves.
 * Besides the close, there may be:
 *   -DFENCE      A fence.
 *   -DPARTNER    A post to a queue that is made `with` this one, and may or may not be movable.
 * An idle worker just waits until there is work, except with:
 *   -DSLEEP      Workers look, sleep and wake each other as in IdleWorkers. A second core shares
 *                the pool, and hands over a batch whose handler never returns. There is no close.
 * -DEVENT_ON_ARMING and -DNO_... are as in dispatch.pml. The mutants leave out:
 *
 *   NO_POLL_AFTER_RETURN   The polls after a hand-back, so the core arms the CQ and lets it cool.
 *   NO_END_OF_SOURCE       Taking the CQ off the strand at a hand-back.
 *   NO_LOAN_IN_LINE        Making the loan wait behind the batches that were handed over.
 *   NO_LOOK_AT_HEAT        Leaving a lent queue alone when its event is read.
 *   NO_LOOK_AT_SOURCE      Keeping the strand of a lent queue in line while it has no task.
 *   NO_RECALL              Asking for the token back.
 *   NO_LOOK_AT_MILESTONES  Refusing to lend while a fence waits.
 *   NO_WAKE_AFTER_LOOKING  Waking another worker when one that was looking leaves some work.
 *   NO_WAKE_AFTER_TAKING   The same for a worker that goes straight from one turn to the next.
 *   NO_FORWARDING          Passing on a strand that turns up where its gate no longer is.
 *   NO_COUNT_OF_AWAKE      The check that no partner is awake, as a rested queue goes home.
 *   NO_PIN                 Keeping a closing queue at home.
 *
 * Parts that dispatch.pml also has follow the same files under runtime/. The others follow:
 *
 *   lend, end_loan, needs_core, the recall  core/polled_queue_lending.cc
 *   the draws in take_turn, give_back       core/loan.cc
 *   make_hot                                core/polled_queue.cc
 *   add                                     pool/runner.cc, pool/runner.h
 *   replace, begin_turn, end_turn, pass_on  pool/run_queue.cc
 *   take_turn                               pool/worker.cc, pool/turn.h
 *   note_strand_awake, move_to, the pins    pool/movable_gate.cc
 *   serve_strands, hear_of_strands          core/core_runner.cc
 */

#ifndef COMPLETIONS
#define COMPLETIONS 2
#endif
#ifndef MOVES
#define MOVES 2 /* That the balancer plans. Going home for a pin or after a rest does not count. */
#endif
#define LOOKERS_WANTED 1 /* Two in the code, which two workers could never exceed. */

#define HOME 0
#if defined(TWO_POOLS) || defined(TWO_CORES)
#define MOVABLE
#define RUNNERS 2
#define runner me
#else
#define RUNNERS 1
#define runner HOME
#endif

/* The strands. */
#define QUEUE 0
#define OTHER 1
#define NONE 2
#ifdef SLEEP
#define gate_of(s) s
#else
#define gate_of(s) 0
#endif

/* The tasks. One from 1 to COMPLETIONS is the batch of that completion. */
#define LOAN 10
#define FENCED 11
#define LAST 12
#define ON_CLOSED 13
#define OTHERS_TASK 14

mtype = { HOT, COLD, LENT, SPENT, NOTICE, FENCE_CALL, LOAN_BACK, LEAVE_CORE, STRANDS };
mtype = { AT_CORE, IN_LOAN, IN_MAIL };

/* The device. */
byte added, polled, unread_events;
bool cq_armed, cq_freed;

/* The cores' mailboxes, QueueState and the Loan. */
chan mailbox[RUNNERS] = [4] of { mtype };
bool closing, held, notice_sent, recalled;

/* The strands and their gates. */
chan tasks[2] = [COMPLETIONS + 2] of { byte }; /* The inbox and the list behind it. */
bool inbox_marked[2] = true, has_source, waiting[2], taken[2], contested;
byte site = HOME, awake, moves_left = MOVES;
bool pinned_by_close, pinned_by_partner, planned;

/* The runners. */
chan arrivals[RUNNERS] = [2] of { byte };
chan ready[RUNNERS] = [2] of { byte };
bool any_ready[RUNNERS], locked, woken[RUNNERS], asleep[2];
byte looking, sleeping;

/* For the assertions only. */
mtype token = AT_CORE;
byte handled, due_at_fence, due_at_close;
bool in_turn[2]; /* For each gate. Callbacks run, and borrowers poll, only in a turn. */
bool fence_pending, other_pending, closed;

#define pinned (pinned_by_close || pinned_by_partner)
#define is_source(s) (s == QUEUE && has_source)
#define has_more(s) (len(tasks[s]) > 0 || is_source(s))
#define has_work(r) (len(arrivals[r]) > 0 || any_ready[r])

inline fire() {
  if
  :: cq_armed -> cq_armed = false; unread_events++
  :: else
  fi
}

inline notify_core() {
  if
  :: !notice_sent -> notice_sent = true; mailbox[HOME]!NOTICE
  :: else
  fi
}

inline wake_one() {
  if
  :: looking == 0 ->
    if
    :: sleeping != 0 ->
      if
      :: atomic { asleep[0] -> asleep[0] = false }
      :: else -> asleep[1] = false
      fi
    :: else
    fi
  :: else
  fi
}

#define in_line(r, s) (arrivals[r]??[eval(s)] || ready[r]??[eval(s)])

inline line_up(s) {
  assert(!in_line(0, s) && !in_line(RUNNERS - 1, s) && !waiting[s]);
  arrivals[to]!s
}

/* Runner::add, for the runner `to`. Clearing a local after its use keeps the states few. */
inline add(s) {
#if defined(SLEEP)
  d_step { line_up(s) };
  wake_one()
#elif defined(TWO_CORES)
  d_step { line_up(s) };
  d_step {
    if
    :: !woken[to] -> woken[to] = true; mailbox[to]!STRANDS
    :: else
    fi;
    to = 0
  }
#else
  d_step { line_up(s); to = 0 }
#endif
}

inline move_to(where) {
  assert(!in_turn[0]);
  planned = false;
  site = where
}

/* Several steps in the code, but a gate with no strand awake has no runner to see them. */
inline note_strand_awake() {
  awake++;
  if
#ifdef NO_COUNT_OF_AWAKE
  :: move_to(HOME)
#else
  :: awake == 1 -> move_to(HOME) /* It has rested. */
#endif
  :: skip
  fi;
  to = site
}

inline submit(s) {
  if
  :: d_step { what != 0 && inbox_marked[s] -> inbox_marked[s] = false; tasks[s]!what; what = 0 };
#ifdef MOVABLE
    atomic { note_strand_awake() };
#endif
    add(s)
  :: d_step { what != 0 && !inbox_marked[s] -> tasks[s]!what; what = 0 }
  fi
}

/* Sets `to` and `leaves` if the gate is elsewhere, or goes there now. */
inline pass_on() {
#ifdef MOVABLE
  if
#ifndef NO_FORWARDING
  :: site != runner -> to = site; leaves = true
#endif
  :: site == runner && !taken[0] && (pinned -> runner != HOME : planned) ->
    to = 1 - runner; leaves = true; move_to(to)
  :: else
  fi
#else
  skip
#endif
}

inline take_one_budget() {
  if
  :: len(tasks[strand]) > 0 -> tasks[strand]?task
  :: else
  fi;
  allowance = is_source(strand)
}

#ifdef NO_LOOK_AT_SOURCE
#define may_rest(s) (len(tasks[s]) == 0)
#else
#define may_rest(s) (!has_more(s))
#endif

inline end_turn() {
  taken[gate_of(strand)] = false; in_turn[gate_of(strand)] = false;
  if
  :: waiting[1 - strand] -> waiting[1 - strand] = false; ready[runner]!(1 - strand)
  :: else
  fi;
#ifdef MOVABLE
  if /* The balancer. */
  :: moves_left > 0 && !planned && !pinned -> moves_left--; planned = true
  :: skip
  fi;
#endif
  if
  :: has_more(strand) -> pass_on()
  :: else
  fi;
  if
  :: leaves
  :: !leaves && may_rest(strand) -> inbox_marked[strand] = true; rests = true; strand = NONE
  :: else -> ready[runner]!strand; strand = NONE
  fi
}

/* Until a strand has the turn or must be passed on, or the line is empty. */
inline begin_turn() {
  do
  :: strand == NONE && !only_finish && len(ready[runner]) > 0 ->
    ready[runner]?strand;
    pass_on();
    if
    :: leaves
    :: !leaves && taken[gate_of(strand)] -> waiting[strand] = true; strand = NONE
    :: else ->
      assert(!in_turn[gate_of(strand)]);
      taken[gate_of(strand)] = true; in_turn[gate_of(strand)] = true;
      take_one_budget()
    fi
  :: else -> break
  od;
  any_ready[runner] = len(ready[runner]) > 0
}

inline take_arrivals() {
  do
  :: len(arrivals[runner]) > 0 -> arrivals[runner]?to; ready[runner]!to; to = 0
  :: else -> break
  od
}

/*
 * RunQueue::replace, which begins when `due` holds. Under the mutex, a step ends only where another
 * thread could tell the difference.
 */
inline replace(due) {
#ifdef MOVABLE
  atomic {
    due -> take_arrivals();
    if
    :: strand != NONE -> end_turn()
    :: else
    fi;
    if
    :: !leaves && !rests -> begin_turn()
    :: else
    fi
  };
  do
  :: d_step { rests -> rests = false; awake-- }; d_step { begin_turn() }
  :: leaves -> add(strand); d_step { leaves = false; strand = NONE; begin_turn() }
  :: !rests && !leaves -> break
  od
#else
  d_step { due && !locked -> locked = true; take_arrivals() };
  d_step {
    if
    :: strand != NONE -> end_turn()
    :: else
    fi;
    begin_turn();
    rests = false; locked = false
  }
#endif
}

/* RunQueue::has_work, whose two loads are two steps. */
inline look_for_work() {
  if
  :: d_step { len(arrivals[HOME]) > 0 -> found = true }
  :: len(arrivals[HOME]) == 0 -> found = any_ready[HOME]
  fi
}

inline wake_if_work_is_left() {
  look_for_work();
  if
  :: d_step { found -> found = false }; wake_one()
  :: else
  fi
}

inline note_idleness() {
#ifdef SLEEP
  looking = looking + 1 - is_looking; is_looking = true
#else
  skip
#endif
}

inline run_task() {
  if
  :: task <= COMPLETIONS -> assert(task == handled + 1 && !cq_freed); handled++
#ifdef NO_LOAN_IN_LINE
  :: task == LOAN
#else
  :: task == LOAN -> has_source = true
#endif
  :: task == FENCED ->
    assert(handled >= due_at_fence && !closed);
    due_at_fence = 0; fence_pending = false
  :: task == LAST -> mailbox[HOME]!LEAVE_CORE
  :: task == ON_CLOSED ->
    assert(handled == polled && handled >= due_at_close && !fence_pending);
    assert(runner == HOME);
    closed = true; pinned_by_close = false
  :: task == OTHERS_TASK ->
    assert(runner == HOME || !pinned_by_partner);
    other_pending = false;
#ifdef SLEEP
    blocked = true
#endif
  fi;
  task = 0
}

/* The source is the turn's own, so clearing it needs no step. */
inline give_back() {
#ifndef NO_END_OF_SOURCE
  has_source = false;
#endif
  assert(token == IN_LOAN);
  token = IN_MAIL; mailbox[HOME]!LOAN_BACK
}

/* A recall that comes between the look at `recalled` and the poll is one that comes after both. */
#define draws (task == 0 && allowance)
#define worth_a_turn \
  (polled < added || recalled || len(tasks[QUEUE]) > 0 || has_work(runner) || waiting[OTHER])

/* Turn::step until the turn has no more. Loan::draw leaves a batch in `task`. */
inline take_turn() {
  do
#ifdef SLEEP
  :: d_step { task != 0 && is_looking -> is_looking = false; looking-- }; /* Worker::note_work. */
#ifndef NO_WAKE_AFTER_LOOKING
    wake_if_work_is_left()
#endif
#endif
  :: d_step { task != 0 && !is_looking -> run_task() }
  :: d_step { draws && recalled -> allowance = false; give_back() }
  :: d_step {
       draws && !recalled && polled < added ->
       assert(token == IN_LOAN);
       allowance = false; polled++; task = polled
     }
  :: d_step {
       draws && !recalled && polled == added ->
       assert(token == IN_LOAN);
       allowance = false
     };
    if
    :: d_step { note_idleness(); give_back() }
#ifdef TWO_CORES
    :: skip
#else
    /* The window stays open, perhaps for ever. The turns that would change nothing are left out. */
    :: d_step { note_idleness() };
end_hot: worth_a_turn
#endif
    fi
  :: task == 0 && !allowance -> break
  od
}

#define RUNNER_LOCALS \
  byte strand = NONE, task, to; bool allowance, leaves, rests, only_finish, is_looking

#ifdef TWO_CORES
/* CoreRunner::serve. It may stop after any turn, which covers any length of the line. */
inline serve_strands(due) {
  replace(due);
  do
  :: strand != NONE ->
    take_turn();
    if
    :: only_finish = true
    :: skip
    fi;
    replace(true)
  :: d_step { strand == NONE -> only_finish = false; called = has_work(runner) }; break
  od
}

inline hear_of_strands() {
  woken[runner] = false;
  called = true
}

active proctype second_core() {
  byte me = 1;
  bool called;
  RUNNER_LOCALS;

end:
  do
  :: d_step { mailbox[1]?STRANDS -> hear_of_strands() }
  :: serve_strands(called)
  od
}
#else
inline fall_asleep() {
  d_step { only_finish = false; asleep[me] = true };
  sleeping++;
  looking--;
  look_for_work();
  if
  :: d_step { found && looking == 0 -> found = false }; asleep[me] = false
  :: d_step { !found || looking != 0 -> found = false }
  fi;
end_asleep:
  d_step { !asleep[me] -> looking++ };
  sleeping--
}

active [2] proctype worker() {
  byte me = _pid;
  bool found, blocked;
  RUNNER_LOCALS;

end:
  do
#ifdef SLEEP
  :: replace(!blocked);
    if
    :: d_step { strand == NONE -> note_idleness() };
      if
      :: !only_finish && has_work(HOME) /* Its spinning has paid. */
      :: fall_asleep()
      fi
    :: strand != NONE ->
#ifndef NO_WAKE_AFTER_TAKING
      if
      :: !is_looking -> wake_if_work_is_left()
      :: else
      fi;
#endif
#else
  :: replace((strand != NONE || has_work(runner)));
    if
    :: strand == NONE
    :: strand != NONE ->
#endif
      do
      :: take_turn();
        if
#ifdef SLEEP
        :: d_step { is_looking && looking > LOOKERS_WANTED -> only_finish = true }; break
#endif
        /* Worker::prolong_turn, whatever else is in line. */
        :: d_step { !blocked && !contested && has_more(strand) -> take_one_budget() }
        :: break
        fi
      od
    fi
  od
}
#endif

#ifdef SLEEP
active proctype second_core() {
  byte to, what = OTHERS_TASK;

  other_pending = true;
  submit(OTHER)
}
#endif

/* Completes at any moment, during the close too. */
active proctype adapter() {
end:
  do
  :: d_step { added < COMPLETIONS && !cq_freed -> added++; fire() }
  od
}

inline arm() {
  assert(token == AT_CORE);
  cq_armed = true; armed = true;
#ifdef EVENT_ON_ARMING
  if
  :: polled < added -> fire()
  :: else
  fi
#endif
}

inline make_hot() {
  if
#ifdef NO_RECALL
  :: heat == LENT
#else
  :: heat == LENT -> recalled = true
#endif
  :: heat == COLD -> heat = HOT
  :: else
  fi
}

#ifdef NO_LOOK_AT_MILESTONES
#define needs_core saw_closing
#else
#define needs_core (saw_closing || fence_waits)
#endif

inline lend() {
  heat = LENT; token = IN_LOAN; recalled = false;
#ifdef NO_LOAN_IN_LINE
  has_source = true;
#endif
  what = LOAN
}

inline end_loan() {
  assert(token == IN_MAIL);
  token = AT_CORE; recalled = false; heat = HOT;
#ifdef NO_POLL_AFTER_RETURN
  if
  :: !needs_core -> arm(); heat = COLD
  :: else
  fi
#endif
}

inline reconsider() {
  saw_closing = closing;
#if defined(MOVABLE) && !defined(NO_PIN)
  pinned_by_close = closing; contested = contested || closing;
#endif
  last_polls = closing && !held;
  make_hot()
}

/* PolledQueue::serve, up to the task that it submits. */
inline serve() {
  assert(token == AT_CORE);
  if
  :: ripe && !needs_core -> ripe = false; lend()
  :: else ->
    ripe = false;
    if
    :: polled < added ->
      polled++; what = polled;
      if /* Any batch may be the one that earns a loan. */
      :: ripe = true
      :: skip
      fi
    :: else ->
      if
      :: fence_waits -> fence_waits = false; must_release = true; what = FENCED
      :: !fence_waits && last_polls -> heat = SPENT; what = LAST
      :: !fence_waits && !last_polls && armed -> heat = COLD
      :: !fence_waits && !last_polls && !armed -> must_arm = true
      fi
    fi
  fi
}

inline deliver_mail() {
  if
  :: mailbox[HOME]?NOTICE ->
    notice_sent = false;
    if
    :: heat != SPENT -> reconsider()
    :: else
    fi
  :: mailbox[HOME]?FENCE_CALL -> fence_waits = true; make_hot()
  :: mailbox[HOME]?LOAN_BACK -> end_loan()
  :: mailbox[HOME]?LEAVE_CORE ->
    assert(token == AT_CORE);
    cq_freed = true; cq_armed = false; unread_events = 0; armed = false; what = ON_CLOSED
#ifdef TWO_CORES
  :: mailbox[HOME]?STRANDS -> hear_of_strands()
#endif
  fi
}

inline on_event() {
  unread_events--; armed = false;
#ifdef NO_LOOK_AT_HEAT
  heat = (heat == SPENT -> heat : HOT)
#else
  heat = (heat == COLD -> HOT : heat)
#endif
}

inline make_partner() {
  partner_made = true; other_pending = true; contested = true;
#ifdef MOVABLE
  if
  :: pinned_by_partner = true
  :: skip
  fi
#endif
}

inline release_hold() {
  held = false;
  if
  :: closing -> notify_core()
  :: else
  fi
}

#define unoccupied (what == 0 && !must_arm && !must_release)

/* Where the real loop goes by the clock or takes things in turn, this one may go any way. */
active proctype core() {
  mtype heat = HOT;
  bool armed, must_arm, must_release, ripe, saw_closing, fence_waits, last_polls, partner_made;
  byte what; /* The task to submit next. */
#ifdef TWO_CORES
  byte me = HOME;
  bool called;
  RUNNER_LOCALS;
#else
  byte to;
#endif

  if /* Earlier batches may have earned a loan. */
  :: ripe = true
  :: skip
  fi;
end:
  do
  :: atomic { unoccupied && heat == HOT -> serve() }
  :: atomic { unoccupied && len(mailbox[HOME]) > 0 -> deliver_mail() }
  :: d_step { unoccupied && unread_events > 0 -> on_event() }
  :: d_step { must_arm -> must_arm = false; arm() } /* It stays hot for one more poll. */
  :: submit(QUEUE)
  :: d_step { what == 0 && must_release -> must_release = false; release_hold() }
#ifdef PARTNER
  :: atomic { unoccupied && !partner_made && !saw_closing -> make_partner(); what = OTHERS_TASK };
    submit(OTHER)
#endif
#ifdef TWO_CORES
  :: serve_strands((unoccupied && called))
#endif
  od
}

#define all_done (handled == added && !fence_pending && !other_pending)

/* Closes at any moment, or waits until nothing else can move: then no work may be left. */
active proctype host() {
#ifdef FENCE
  d_step { held = true; fence_pending = true; due_at_fence = added; mailbox[HOME]!FENCE_CALL };
#endif
#ifdef SLEEP
  timeout;
  assert(all_done)
#else
  if
  :: skip
  :: skip; timeout; assert(all_done)
  fi;
  d_step { closing = true; due_at_close = added };
  d_step { notify_core() };
  closed;
  timeout;
  assert(inbox_marked[QUEUE] && inbox_marked[OTHER] && awake == 0 && !other_pending)
#endif
}
