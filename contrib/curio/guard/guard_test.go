package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
)

const epochLength, epoch = 30 * time.Second, 100

var errSilent = errors.New("no answer")

// situation is what a task finds. A nil records, or a head of zero, cannot be read.
type situation struct {
	records *Records
	head    int64
	// due is how long ago the task was due to be created, and based how long ago its parents were chosen.
	due, based time.Duration
}

func (s *situation) task() *Task {
	now := time.Now()
	return &Task{
		Epoch: epoch, BlockTime: now.Add(20*time.Second - s.due), BaseTime: now.Add(-s.based),
		EpochLength: epochLength, PropagationDelay: 10 * time.Second,
		Look: func(context.Context) (Records, error) {
			if s.records == nil {
				return Records{}, errSilent
			}
			return *s.records, nil
		},
		Head: func(context.Context) (int64, error) {
			if s.head == 0 {
				return 0, errSilent
			}
			return s.head, nil
		},
	}
}

func TestWhenATaskMayMine(t *testing.T) {
	const young, old, mines = 5 * time.Second, 31 * time.Second, "<nil>"
	for name, test := range map[string]struct {
		situation
		want string
	}{
		"on time":                            {situation{&Records{Age: young}, epoch - 1, young, young}, mines},
		"on time, without the chain":         {situation{&Records{Age: young}, 0, young, young}, mines},
		"on time, without the database":      {situation{nil, epoch - 1, young, young}, mines},
		"on time, without either":            {situation{nil, 0, young, young}, mines},
		"after null rounds":                  {situation{&Records{Age: young}, epoch - 9, young, time.Hour}, mines},
		"after null rounds, and no database": {situation{nil, epoch - 9, young, time.Hour}, mines},
		"catching up after a halt":           {situation{&Records{Age: young}, epoch - 9, time.Hour, time.Hour}, mines},
		"catching up, without the database":  {situation{nil, epoch - 1, time.Hour, young}, mines},
		"others' blocks have arrived":        {situation{&Records{Age: young}, epoch, young, young}, mines},
		"a node's clock is ahead":            {situation{&Records{Age: young, HasLaterTask: true}, epoch - 1, young, young}, mines},

		"over an epoch old":                {situation{&Records{Age: old}, epoch - 1, old, old}, "its epoch ended"},
		"old, by the database alone":       {situation{&Records{Age: old}, epoch - 1, young, young}, "its epoch ended"},
		"old, without the database":        {situation{nil, epoch - 1, old, old}, "its epoch ended"},
		"a later task, and no head":        {situation{&Records{Age: young, HasLaterTask: true}, 0, young, young}, "cannot be read"},
		"a later task, and the epoch past": {situation{&Records{Age: young, HasLaterTask: true}, epoch, young, young}, "the chain is at 100"},
		"a block on the same parents":      {situation{&Records{Age: young, HasRivalBlock: true}, epoch - 2, young, young}, "another epoch"},
	} {
		if got := fmt.Sprint(test.task().WhyNot(t.Context())); !strings.Contains(got, test.want) {
			t.Errorf("%s: got %s, not %s", name, got, test.want)
		}
	}
}

func TestWhatTheDatabaseHasSaidOutlastsItsSilence(t *testing.T) {
	// Without the first answer, this task would seem an hour old.
	found := situation{&Records{HasLaterTask: true}, epoch - 1, time.Hour, time.Hour}
	task := found.task()
	first := task.WhyNot(t.Context())
	found.records = nil
	if err := cmp.Or(first, task.WhyNot(t.Context())); err != nil {
		t.Fatal(err)
	}
	found.head = epoch
	if task.WhyNot(t.Context()) == nil {
		t.Error("the later task is forgotten")
	}
}

func TestANodeWithoutOutriggerIsNotGuarded(t *testing.T) {
	var task *Task
	ctx, release := UntilEpochEnds(task.Attach(t.Context()))
	defer release()
	if ctx != t.Context() || task.WhyNot(ctx) != nil {
		t.Error("it is")
	}
}
