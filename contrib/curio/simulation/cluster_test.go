// Package simulation tests the patch's promises over minutes and hours, on a simulated clock.
//
// Real: the Go package, from its public calls down to the bytes of the protocol, and the claims and guard packages.
//
// Simulated: the clock and the sockets; the daemons, which show a fault's symptoms and prove nothing; and Curio's
// database, schedulers and tasks. The files under _files, which wire the patch into Curio, do not run.
package simulation

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"outrigger"
	"outrigger/contrib/curio/claims"
)

const deadlineLength = 30 * time.Minute

// setup describes a cluster, in which each node has a daemon of its own.
type setup struct {
	scheduler
	nodeCount int
	// hasStandbys makes each node's daemon the standby of the node before it.
	hasStandbys    bool
	neverHandsBack bool
	sizes          []uint64
}

type cluster struct {
	setup
	db      database
	nodes   []*node
	running sync.WaitGroup
}

func (s setup) start(t *testing.T) *cluster {
	c := &cluster{setup: s}
	for range s.nodeCount {
		c.nodes = append(c.nodes, &node{database: &c.db, cluster: c, daemon: newDaemon(), prompts: make(chan struct{}, 1), excused: map[int64]bool{}})
	}
	t.Cleanup(c.running.Wait)
	for index, n := range c.nodes {
		config := outrigger.Config{Address: n.daemon.address, ProveTimeout: 30 * time.Minute, Logger: discard}
		if !s.neverHandsBack {
			config.Patience = claims.Patience
		}
		if s.hasStandbys {
			config.Standbys = c.nodes[(index+1)%len(c.nodes)].daemon.address
		}
		n.client = newClient(t, config)
		n.rule = claims.NewPartitions(n.client, n, s.sizes, 0, discard)
		c.spawn(func() { n.watch(t.Context()) })
		c.spawn(func() { n.schedule(t.Context()) })
	}
	time.Sleep(time.Second)
	return c
}

func newClient(t *testing.T, config outrigger.Config) *outrigger.Client {
	client, err := outrigger.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	return client
}

func (c *cluster) spawn(work func()) {
	c.running.Add(1)
	go func() {
		defer c.running.Done()
		work()
	}()
}

func (c *cluster) prompt() {
	for _, n := range c.nodes {
		n.prompt()
	}
}

// open adds a deadline's partitions.
func (c *cluster) open(count int) []*partition {
	return c.add(count, partition{closesAt: time.Now().Add(deadlineLength)})
}

func (c *cluster) add(count int, like partition) (added []*partition) {
	c.db.locked(func() {
		for range count {
			p := like
			p.id, p.updatedAt = int64(len(c.db.partitions)), time.Now()
			c.db.partitions, added = append(c.db.partitions, &p), append(added, &p)
		}
	})
	c.prompt()
	return added
}

// await returns copies of a deadline's partitions, once their tasks are over or it has closed.
func (c *cluster) await(partitions []*partition) []partition {
	for ; ; time.Sleep(time.Second) {
		copies := c.look(partitions)
		if !slices.ContainsFunc(copies, func(p partition) bool { return !p.isOver && time.Now().Before(p.closesAt) }) {
			return copies
		}
	}
}

func (c *cluster) look(partitions []*partition) (copies []partition) {
	c.db.locked(func() {
		for _, p := range partitions {
			copies = append(copies, *p)
		}
	})
	return copies
}

func (p partition) isLost() bool { return p.provedAt.IsZero() || p.provedAt.After(p.closesAt) }

func (p partition) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "partition %d, with %d failures", p.id, p.failures)
	opened := p.closesAt.Add(-deadlineLength)
	for _, r := range p.runs {
		fmt.Fprintf(&text, "\n  %v to %v on %s: %v", r.began.Sub(opened), r.ended.Sub(opened), r.node.daemon.address, r.err)
	}
	return text.String()
}
