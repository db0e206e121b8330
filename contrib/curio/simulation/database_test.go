package simulation

import (
	"errors"
	"slices"
	"sync"
	"time"
)

// partition is a WindowPoSt task's row.
type partition struct {
	id        int64
	closesAt  time.Time
	isTest    bool
	owner     *node
	updatedAt time.Time
	failures  int
	// runs are those that have ended.
	runs []run
	// isOver says that the row has been deleted, and provedAt is zero unless there was a proof by then.
	isOver   bool
	provedAt time.Time
}

type run struct {
	node         *node
	began, ended time.Time
	err          error
}

// database is Curio's table of tasks.
type database struct {
	mu         sync.Mutex
	partitions []*partition
	// Each query takes latency, and fails if isFailing.
	latency   time.Duration
	isFailing bool
}

func (db *database) locked(work func()) {
	db.mu.Lock()
	defer db.mu.Unlock()
	work()
}

// query is how a node reaches the table. The test itself uses locked.
func (db *database) query(work func()) (err error) {
	var latency time.Duration
	db.locked(func() { latency = db.latency })
	time.Sleep(latency)
	db.locked(func() {
		if db.isFailing {
			err = errors.New("the database does not answer")
		} else {
			work()
		}
	})
	return err
}

// unclaimed needs the lock. It returns the oldest first.
func (db *database) unclaimed(keep func(*partition) bool) (ids []int64) {
	for _, p := range db.partitions {
		if !p.isOver && p.owner == nil && keep(p) {
			ids = append(ids, p.id)
		}
	}
	return ids
}

func (db *database) UnclaimedFor(least time.Duration, tasks []int64) (ids []int64, _ error) {
	err := db.query(func() {
		ids = db.unclaimed(func(p *partition) bool { return slices.Contains(tasks, p.id) && time.Since(p.updatedAt) >= least })
	})
	return ids, err
}

func (db *database) SectorSize(int64) (uint64, error) { return sectorSize, db.query(func() {}) }
