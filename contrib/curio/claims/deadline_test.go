package claims

import (
	"testing"
	"time"
)

func TestAPartitionHasUntilTheChainPassesItsDeadlineAndThenFailsAtOnce(t *testing.T) {
	const closesAt, epoch = 1060, 30 * time.Second
	for height, want := range map[int64]time.Duration{1000: 61 * epoch, closesAt: epoch, closesAt + 1: 0, 3000: 0} {
		if got, err := (Deadline{Height: height, ClosesAt: closesAt, Epoch: epoch}).timeLeft(); got != want || (err != nil) != (want == 0) {
			t.Errorf("at %d there is %v left, %v", height, got, err)
		}
	}
}
