package simulation

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"outrigger"
	"outrigger/contrib/curio/claims"
)

const (
	sectorSize = 2 << 10
	epoch      = 30 * time.Second
	// readTime is what a partition's challenges take to read.
	readTime = 20 * time.Second
)

// scheduler is how a version of Curio treats a task.
type scheduler struct {
	name string
	// hasEvents is for one that acts as soon as a task is free, keeps the answers of Claimable, and can excuse a failure.
	hasEvents             bool
	pollPeriod, retryWait time.Duration
	maxFailures           int
}

var (
	polling    = scheduler{"v1.28.1", false, 3 * time.Second, claims.RetryWait, claims.MaxFailures}
	eventful   = scheduler{"v1.28.3", true, 30 * time.Second, 0, 5}
	schedulers = []scheduler{polling, eventful}
	discard    = slog.New(slog.DiscardHandler)
)

// node is a model of Curio's scheduler and WindowPoSt task, which calls the claims package where the patch has Curio do so.
type node struct {
	*database
	cluster *cluster
	daemon  *daemon
	client  *outrigger.Client
	rule    *claims.Partitions
	prompts chan struct{}
	// accepted are the answers of Claimable that the scheduler has kept.
	accepted []int64

	mu      sync.Mutex
	inHand  int
	excused map[int64]bool
}

func (n *node) Excuse(task int64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.excused[task] = n.cluster.hasEvents
}

func (n *node) addInHand(count int) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.inHand += count
	return n.inHand
}

func (n *node) prompt() {
	if n.cluster.hasEvents {
		select {
		case n.prompts <- struct{}{}:
		default:
		}
	}
}

func (n *node) watch(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(time.Second) {
		if n.rule.Watch(n.addInHand(0), time.Now(), discard) {
			n.prompt()
		}
	}
}

func (n *node) schedule(ctx context.Context) {
	poll := time.NewTicker(n.cluster.pollPeriod)
	defer poll.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-n.prompts:
		case <-poll.C:
			if n.cluster.hasEvents {
				n.accepted = append(n.accepted, n.claimable(n.due())...)
			}
		}
		n.claim(ctx)
	}
}

func (n *node) due() (ids []int64) {
	_ = n.query(func() {
		ids = n.unclaimed(func(p *partition) bool { return p.failures == 0 || time.Since(p.updatedAt) > n.cluster.retryWait })
	})
	return ids
}

func (n *node) claimable(ids []int64) []int64 {
	if len(ids) == 0 || n.rule.Headroom(n.addInHand(0), time.Now()) == 0 {
		return nil
	}
	return n.rule.Claimable(ids)
}

func (n *node) claim(ctx context.Context) {
	if n.rule.AtMax(n.addInHand(0), time.Now()) {
		return
	}
	due := n.due()
	wasAccepted := func(id int64) bool { return slices.Contains(n.accepted, id) }
	n.accepted = append(n.accepted, n.claimable(slices.DeleteFunc(slices.Clone(due), wasAccepted))...)
	room := n.rule.Headroom(n.addInHand(0), time.Now())
	var claimed []*partition
	_ = n.query(func() {
		for _, id := range due {
			if p := n.partitions[id]; wasAccepted(id) && p.owner == nil && !p.isOver && len(claimed) < room {
				p.owner, claimed = n, append(claimed, p)
			}
		}
	})
	n.accepted = slices.DeleteFunc(n.accepted, func(id int64) bool {
		return !n.cluster.hasEvents || slices.ContainsFunc(claimed, func(p *partition) bool { return p.id == id })
	})
	for _, p := range claimed {
		n.addInHand(1)
		n.rule.NoteClaim(time.Now())
		n.cluster.spawn(func() { n.run(ctx, p) })
	}
}

func (n *node) run(ctx context.Context, p *partition) {
	began := time.Now()
	done, err := n.do(ctx, p)
	n.mu.Lock()
	isExcused := n.excused[p.id]
	delete(n.excused, p.id)
	n.inHand--
	n.mu.Unlock()
	ended := run{n, began, time.Now(), err}
	record := func() {
		if !done && !isExcused {
			p.failures++
		}
		p.owner, p.updatedAt, p.runs = nil, time.Now(), append(p.runs, ended)
		p.isOver = done || p.failures >= n.cluster.maxFailures
	}
	for n.query(record) != nil && ctx.Err() == nil {
		time.Sleep(time.Second)
	}
	// The node that has let a task go is the first to know.
	n.prompt()
	time.Sleep(50 * time.Millisecond)
	n.cluster.prompt()
}

func (n *node) do(ctx context.Context, p *partition) (done bool, err error) {
	var claim *claims.Claim
	if !n.cluster.neverHandsBack {
		claim, err = n.rule.Begin(p.id)
	}
	defer func() { done, err = claim.End(done, err) }()
	if err != nil {
		return false, err
	}
	if err := n.query(func() {}); err != nil {
		return false, err
	}
	height := func(at time.Time) int64 { return at.Unix() / int64(epoch.Seconds()) }
	ctx, err = claim.Watch(ctx, claims.Deadline{Height: height(time.Now()), ClosesAt: height(p.closesAt), Epoch: epoch, IsTest: p.isTest})
	if err != nil {
		return false, err
	}
	select {
	case <-time.After(readTime):
	case <-ctx.Done():
	}
	request := outrigger.WindowPoSt{VanillaProofs: [][]byte{make([]byte, 100)}}
	if _, err := claims.ProvePartition(ctx, n.client, request); err != nil {
		// Curio drops the prover's error.
		return false, errors.New("no proof")
	}
	var cancelled error
	err = n.query(func() {
		if cancelled = ctx.Err(); cancelled == nil {
			p.provedAt = time.Now()
		}
	})
	err = errors.Join(err, cancelled)
	return err == nil, err
}
