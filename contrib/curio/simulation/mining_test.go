package simulation

import (
	"context"
	"errors"
	"testing"
	"time"

	"outrigger"
	"outrigger/contrib/curio/guard"
)

// freshTask is one that Curio has just created, on time. Its database answers after the latency, and ignores its context.
func freshTask(latency time.Duration) *guard.Task {
	const propagationDelay = 10 * time.Second
	created := time.Now()
	return &guard.Task{
		Epoch: 100, BlockTime: created.Add(epoch - propagationDelay), BaseTime: created,
		EpochLength: epoch, PropagationDelay: propagationDelay,
		Look: func(context.Context) (guard.Records, error) {
			age := time.Since(created)
			time.Sleep(latency)
			return guard.Records{Age: age, HasLaterTask: age >= epoch}, nil
		},
		Head: func(context.Context) (int64, error) { return 99, nil },
	}
}

func TestASlowDatabaseCostsNoBlockAndLetsNoLateOneThrough(t *testing.T) {
	for _, latency := range []time.Duration{0, 900 * time.Millisecond, 5 * time.Second, time.Hour} {
		simulate(t, func(t *testing.T) {
			defer time.Sleep(latency)
			task := freshTask(latency)
			for range 3 {
				if err := task.WhyNot(t.Context()); err != nil {
					t.Errorf("with a latency of %v: %v", latency, err)
				}
			}
			if spare := time.Until(task.BlockTime); spare < 15*time.Second {
				t.Errorf("with a latency of %v, the guard leaves %v", latency, spare)
			}
			time.Sleep(time.Until(task.BaseTime.Add(epoch + time.Millisecond)))
			if task.WhyNot(t.Context()) == nil {
				t.Errorf("with a latency of %v, a task mines after its epoch", latency)
			}
		})
	}
}

func TestAWinningPoStEndsWithItsEpochThoughItsDaemonKeepsIt(t *testing.T) {
	for name, until := range map[string]func(context.Context) (context.Context, context.CancelFunc){
		"the call's": context.WithCancel,
		"the task's": func(ctx context.Context) (context.Context, context.CancelFunc) {
			task := freshTask(0)
			time.Sleep(20 * time.Second)
			return guard.UntilEpochEnds(task.Attach(ctx))
		},
	} {
		simulate(t, func(t *testing.T) {
			d := newDaemon()
			d.show(symptoms{isStalled: true})
			client := newClient(t, outrigger.Config{Address: d.address, Logger: discard})
			began := time.Now()
			ctx, cancel := until(t.Context())
			defer cancel()
			_, err := client.WinningPoSt(ctx, outrigger.WinningPoSt{VanillaProofs: [][]byte{make([]byte, 100)}})
			took := time.Since(began)
			time.Sleep(time.Second)
			if !errors.Is(err, context.DeadlineExceeded) || took != epoch || d.requests.Load() != 1 || len(d.card) != 0 {
				t.Errorf("%s epoch: after %v, %v, and the daemon has %d jobs", name, took, err, len(d.card))
			}
		})
	}
}
