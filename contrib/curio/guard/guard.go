// Package guard decides whether a WinningPoSt task may still mine its block. The patch copies it into Curio. It imports
// nothing of Curio's, so that it can be tested without Curio.
//
// The patch leaves these tasks unclaimed while nothing can prove them, and has a claimed one wait for its daemon, so a
// task may start or finish after the next has been created. Its block would earn nothing. Worse, if both epochs were
// won, the two blocks would be a consensus fault: parent grinding if the later one's parents omit the earlier, and
// time-offset mining if they have the same parents.
//
// Curio looks only as it creates a task, and only at blocks that it has recorded. So a task asks the guard as it
// starts, before it records its block, and again afterwards. Either that last check sees the later task, or the later
// task sees the block, however long the recording took.
package guard

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// askLimit bounds each question to the database or the chain. It is small beside the time that a block can spare.
	askLimit = time.Second
	// jitter is the most by which Curio creates a task ahead of its time.
	jitter = time.Second / 2
)

// Task is a WinningPoSt task, for one run of it. It is not safe for concurrent use, and is nil on a node that does not use
// Outrigger, where it forbids nothing.
type Task struct {
	// Epoch is the block's, and BlockTime is its timestamp.
	Epoch     int64
	BlockTime time.Time
	// BaseTime is when the block's parents were chosen. That is before the task's creation if null rounds have followed.
	BaseTime time.Time
	// The network's constants.
	EpochLength, PropagationDelay time.Duration

	// Look asks the database, and Head asks for the chain's height.
	Look func(context.Context) (Records, error)
	Head func(context.Context) (int64, error)

	// These are from the database's latest answer. createdAt is zero until there has been one.
	createdAt time.Time
	known     Records
}

// Records are what the database has on a task and its miner.
type Records struct {
	// Age is the time since the task was created.
	Age time.Duration
	// HasLaterTask says that there is a task for a later epoch.
	HasLaterTask bool
	// HasRivalBlock says that a block for another epoch above this block's parents has been submitted, or is about to be.
	HasRivalBlock bool
}

// WhyNot returns nil if the task may go on. A database that does not answer is no reason to stop.
func (t *Task) WhyNot(ctx context.Context) error {
	if t == nil {
		return nil
	}
	askedAt := time.Now()
	if records, err := ask(ctx, t.Look); err == nil {
		t.createdAt, t.known = askedAt.Add(-records.Age), records
	}
	if t.known.HasRivalBlock {
		return errors.New("the miner has a block for another epoch, which this block's parents omit")
	}
	// A node whose clock is ahead creates tasks early, so a later task alone proves nothing.
	if t.known.HasLaterTask {
		if height, err := ask(ctx, t.Head); err != nil {
			return fmt.Errorf("a later epoch has its task, and the chain's head cannot be read: %w", err)
		} else if height >= t.Epoch {
			return fmt.Errorf("a later epoch has its task, and the chain is at %d", height)
		}
	}
	if late := time.Since(t.endsAt()); late > 0 {
		return fmt.Errorf("its epoch ended %v ago", late.Round(time.Millisecond))
	}
	return nil
}

// endsAt is an epoch after the task's creation. Without the database, that is taken to be as early as it can have been,
// which is exact while the chain keeps time. The block's timestamp alone would not do: a chain that has halted
// catches up by mining epochs that have long passed.
func (t *Task) endsAt() time.Time {
	if !t.createdAt.IsZero() {
		return t.createdAt.Add(t.EpochLength)
	}
	earliest := t.BlockTime.Add(-t.EpochLength + t.PropagationDelay - jitter)
	if t.BaseTime.After(earliest) {
		earliest = t.BaseTime
	}
	return earliest.Add(t.EpochLength)
}

// ask does not wait for a question that ignores its context.
func ask[Answer any](ctx context.Context, question func(context.Context) (Answer, error)) (none Answer, _ error) {
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	type result struct {
		answer Answer
		err    error
	}
	answered := make(chan result, 1)
	go func() {
		answer, err := question(ctx)
		answered <- result{answer, err}
	}()
	select {
	case got := <-answered:
		return got.answer, got.err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

type taskKey struct{}

// Attach puts the task into a context, for [UntilEpochEnds].
func (t *Task) Attach(ctx context.Context) context.Context {
	if t == nil {
		return ctx
	}
	return context.WithValue(ctx, taskKey{}, t)
}

// UntilEpochEnds returns the context for making the proof of the attached task, if there is one. The rest of the task
// keeps its own, since a block that has been recorded must be submitted.
func UntilEpochEnds(ctx context.Context) (context.Context, context.CancelFunc) {
	if t, isAttached := ctx.Value(taskKey{}).(*Task); isAttached {
		return context.WithDeadline(ctx, t.endsAt())
	}
	return ctx, func() {}
}
