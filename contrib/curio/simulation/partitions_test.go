package simulation

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"outrigger/contrib/curio/claims"
	"outrigger/internal/wire"
)

func onEachScheduler(t *testing.T, nodeCount int, test func(*testing.T, *cluster)) {
	for _, scheduler := range schedulers {
		t.Run(scheduler.name, func(t *testing.T) {
			simulate(t, func(t *testing.T) { test(t, setup{scheduler: scheduler, nodeCount: nodeCount}.start(t)) })
		})
	}
}

// showEverywhere returns once the nodes have seen the symptoms.
func (c *cluster) showEverywhere(is symptoms) {
	for _, n := range c.nodes {
		n.daemon.show(is)
	}
	time.Sleep(2 * time.Second)
}

func (c *cluster) ownerOf(partitions []*partition) *node {
	for ; ; time.Sleep(100 * time.Millisecond) {
		if owner := c.look(partitions)[0].owner; owner != nil {
			return owner
		}
	}
}

func isAbout(got, want time.Duration) bool { return got >= want && got <= want+6*time.Second }

func TestAPartitionMovesToTheOtherNodeAfterHalfAMinuteOfTrouble(t *testing.T) {
	for reason, is := range map[string]symptoms{
		"no prover has been ready": {isDown: true},
		"every attempt has failed": {failure: failsWith(wire.CauseDevice)},
	} {
		onEachScheduler(t, 2, func(t *testing.T, c *cluster) {
			opened := c.open(1)
			owner := c.ownerOf(opened)
			troubleBegan := time.Now()
			if !is.isDown {
				troubleBegan = troubleBegan.Add(readTime)
			}
			owner.daemon.show(is)
			p := c.await(opened)[0]
			if p.isLost() || len(p.runs) != 2 || p.runs[1].node == owner || (p.failures == 0) != c.hasEvents ||
				!isAbout(p.runs[0].ended.Sub(troubleBegan)+time.Second, 30*time.Second) || !strings.Contains(p.runs[0].err.Error(), reason) {
				t.Error(p)
			}
		})
	}
}

func TestAPartitionStaysThroughARestartAndBehindAQueueThatItFills(t *testing.T) {
	onEachScheduler(t, 2, func(t *testing.T, c *cluster) {
		opened := c.open(1)
		d := c.ownerOf(opened).daemon
		time.Sleep(readTime + 10*time.Second)
		d.show(symptoms{isDown: true})
		time.Sleep(claims.Patience - 5*time.Second)
		d.show(symptoms{})
		time.Sleep(2 * time.Second)
		d.show(symptoms{isFull: true})
		if p := c.await(opened)[0]; p.isLost() || len(p.runs) != 1 {
			t.Error(p)
		}
	})
}

func TestAProofIsStoredThoughItsDaemonHasGoneAndTheDatabaseIsSlow(t *testing.T) {
	onEachScheduler(t, 1, func(t *testing.T, c *cluster) {
		opened := c.open(1)
		d := c.ownerOf(opened).daemon
		time.Sleep(readTime + proofTime - time.Second)
		c.db.locked(func() { c.db.latency = 2 * claims.Patience })
		time.Sleep(2 * time.Second)
		d.show(symptoms{isDown: true})
		if p := c.await(opened)[0]; p.isLost() || len(p.runs) != 1 {
			t.Error(p)
		}
	})
}

func TestALoneNodeThatFailsForMostOfADeadlineStillProvesItsPartition(t *testing.T) {
	onEachScheduler(t, 1, func(t *testing.T, c *cluster) {
		c.showEverywhere(symptoms{failure: failsWith(wire.CauseDevice)})
		opened := c.open(1)
		time.Sleep(deadlineLength - 4*time.Minute)
		c.showEverywhere(symptoms{})
		if p := c.await(opened)[0]; p.isLost() || len(p.runs) <= eventful.maxFailures {
			t.Error(p)
		}
	})
}

func TestNoNumberOfNodesCanSpendAPartitionsAttemptsWithinItsDeadline(t *testing.T) {
	if spent := (claims.MaxFailures - 1) * claims.RetryWait; spent <= deadlineLength {
		t.Errorf("they last %v", spent)
	}
}

func TestADaemonThatIsWronglyNotReadyProvesOverduePartitionsOneAtATime(t *testing.T) {
	onEachScheduler(t, 1, func(t *testing.T, c *cluster) {
		c.showEverywhere(symptoms{isUnready: true})
		free := time.Now().Add(3 * time.Minute)
		for _, p := range c.await(c.open(5)) {
			if p.isLost() || len(p.runs) != 1 || p.runs[0].began.Before(free) || p.runs[0].began.Sub(free) > c.pollPeriod {
				t.Fatal(p)
			}
			free = p.runs[0].ended
		}
	})
}

func TestEachNodeTriesAnOverduePartitionOnce(t *testing.T) {
	for _, is := range []symptoms{{isUnready: true, isStalled: true}, {isUnready: true, failure: failsWith(wire.CauseDevice)}} {
		onEachScheduler(t, 2, func(t *testing.T, c *cluster) {
			c.showEverywhere(is)
			p := c.await(c.open(1))[0]
			if len(p.runs) != 2 || p.runs[0].node == p.runs[1].node || p.owner != nil || p.isOver {
				t.Error(p)
			}
		})
	}
}

func TestANodeWhoseDaemonDoesNotAnswerTriesNothing(t *testing.T) {
	onEachScheduler(t, 1, func(t *testing.T, c *cluster) {
		c.showEverywhere(symptoms{isDown: true})
		opened := c.open(1)
		time.Sleep(5 * time.Minute)
		c.showEverywhere(symptoms{})
		if p := c.await(opened)[0]; p.isLost() || len(p.runs) != 1 || p.runs[0].began.Before(p.closesAt.Add(5*time.Minute-deadlineLength)) {
			t.Error(p)
		}
	})
}

func TestANodeWithTwoSectorSizesJudgesAPartitionByItsOwn(t *testing.T) {
	simulate(t, func(t *testing.T) {
		c := setup{scheduler: eventful, nodeCount: 1, sizes: []uint64{sectorSize, 32 << 30}}.start(t)
		began := time.Now()
		if p := c.await(c.open(1))[0]; p.isLost() || !isAbout(p.provedAt.Sub(began), readTime+proofTime) {
			t.Error(p)
		}
	})
}

func TestAPartitionWhoseDeadlineHasClosedEndsAtOnce(t *testing.T) {
	onEachScheduler(t, 1, func(t *testing.T, c *cluster) {
		closed := c.add(3, partition{closesAt: time.Now().Add(-time.Minute)})
		time.Sleep(10 * time.Second)
		for _, p := range c.look(closed) {
			if !p.isOver || len(p.runs) != 1 || !strings.Contains(p.runs[0].err.Error(), "has closed") {
				t.Error(p)
			}
		}
	})
}

func TestATestPartitionThatKeepsFailingSpendsItsAttempts(t *testing.T) {
	simulate(t, func(t *testing.T) {
		c := setup{scheduler: eventful, nodeCount: 1}.start(t)
		c.showEverywhere(symptoms{failure: failsWith(wire.CauseDevice)})
		if p := c.await(c.add(1, partition{closesAt: time.Now().Add(deadlineLength), isTest: true}))[0]; !p.isOver {
			t.Error(p)
		}
	})
}

func TestATaskThatIsClaimedOnAnOldAnswerGoesBackAtOnce(t *testing.T) {
	simulate(t, func(t *testing.T) {
		c := setup{scheduler: eventful, nodeCount: 1}.start(t)
		n := c.nodes[0]
		wantRefusal := func(task int64, reason string) {
			claim, err := n.rule.Begin(task)
			if done, err := claim.End(false, err); done || !strings.Contains(fmt.Sprint(err), reason) || !n.excused[task] {
				t.Errorf("got %v, %v, not a hand-back with %q", done, err, reason)
			}
		}
		claim, _ := n.rule.Begin(1)
		claim.End(false, errors.New("the chain does not answer"))
		wantRefusal(1, "just let it go")
		c.showEverywhere(symptoms{isUnready: true})
		wantRefusal(2, "is not ready")
	})
}
