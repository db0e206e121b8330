package outrigger

import (
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
)

func TestRoomFollowsEachCircuitsFiles(t *testing.T) {
	d := runningDaemon(t, "")
	client := newClient(t, Config{Address: d.address(), MaxPending: 10})
	for _, kind := range kinds {
		awaitRoom(t, client, kind, 0, string(kind)+"-2k: it has no parameter file")
	}

	d.provide(t, "snap-2k", "winning-2k")
	awaitRoom(t, client, KindSnap, 10, "")
	awaitRoom(t, client, KindWinningPoSt, 128, "")
	awaitRoom(t, client, KindPoRep, 0, "porep-2k")
	if _, err := client.Room(KindSnap, 32<<30, 0); err == nil {
		t.Error("there is room for 32 GiB")
	}
	if room, err := client.Room(KindSnap, 0, 7); room != 3 || err != nil {
		t.Errorf("at any size there is room for %d, %v", room, err)
	}

	d.kill()
	for _, kind := range kinds {
		awaitRoom(t, client, kind, 0, d.address())
	}
}

func TestThereIsNoRoomUntilADownloadHasEnded(t *testing.T) {
	d := absentDaemon(t, "wpost-2k")
	files, _ := filepath.Glob(filepath.Join(d.params, "*.params"))
	whole, err := os.ReadFile(files[0])
	check(t, err)
	check(t, errors.Join(os.Remove(files[0]), os.WriteFile(files[0], whole[:len(whole)/2], 0o600), d.start()))
	client := newClient(t, Config{Address: d.address()})
	awaitRoom(t, client, KindWindowPoSt, 0, filepath.Base(files[0]))

	check(t, os.WriteFile(files[0], whole, 0o600))
	awaitRoom(t, client, KindWindowPoSt, 1, "")
	request, verify := sample[WindowPoSt](t, "wpost-2k", 1)
	verify(client.WindowPoSt(testContext(t), request))
}

func TestTheFallbackGivesRoomOnceItIsReady(t *testing.T) {
	var isReady atomic.Bool
	config := withoutDaemon(t, fakeLocal{ready: func() (bool, error) { return isReady.Load(), nil }})
	config.MaxFallbacks = 2
	client := newClient(t, config)
	awaitRoom(t, client, KindWinningPoSt, 0, "the fallback is waiting for its parameter files")
	isReady.Store(true)
	for kind, room := range map[Kind]int{KindPoRep: 2, KindSnap: 2, KindWindowPoSt: 1, KindWinningPoSt: unlimited} {
		awaitRoom(t, client, kind, room, "")
	}
}

func TestHasReadyDaemonTellsADaemonsRoomFromTheFallbacks(t *testing.T) {
	standby := runningDaemon(t, "", "wpost-2k")
	config := withoutDaemon(t, fakeLocal{})
	config.Standbys = standby.address()
	client := newClient(t, config)
	eventually(t, "the standby is ready", func() bool { return client.HasReadyDaemon(KindWindowPoSt, 2<<10) })
	for _, other := range []circuit{{KindWindowPoSt, 32 << 30}, {KindWindowPoSt, 32}, {KindSnap, 0}, {"sdr", 0}} {
		if client.HasReadyDaemon(other.kind, other.sectorBytes) {
			t.Errorf("a daemon is ready for %v", other)
		}
	}

	standby.kill()
	eventually(t, "no daemon is ready", func() bool { return !client.HasReadyDaemon(KindWindowPoSt, 2<<10) })
	awaitRoom(t, client, KindWindowPoSt, 1, "")
}

func TestAWindowPoStHasRoomOnEachDeviceInService(t *testing.T) {
	forPoSts, forSealing := []Kind{KindWindowPoSt}, []Kind{KindPoRep}
	seen := view{status: Status{MaxJobs: 128, Devices: []Device{
		{Kinds: forPoSts}, {Kinds: forPoSts, Benched: true}, {Kinds: forSealing}, {Kinds: kinds[:]},
	}}}
	if limit := seen.limit(KindWindowPoSt); limit != 2 {
		t.Errorf("the limit is %d", limit)
	}
}

func TestRoomIsWhatTheDaemonPublishes(t *testing.T) {
	m := runningMock(t)
	m.room.Store(&map[Kind]int{KindPoRep: 3, KindSnap: 0, KindWindowPoSt: 0, KindWinningPoSt: 5})
	client := newClient(t, Config{Address: m.path})
	awaitRoom(t, client, KindPoRep, 3, "")
	awaitRoom(t, client, KindSnap, 0, "")
	awaitRoom(t, client, KindWindowPoSt, 0, "daemon.max_jobs")
	awaitRoom(t, client, KindWinningPoSt, 5, "")
}

func TestTheCallersOwnSealingDoesNotCountTwice(t *testing.T) {
	m := runningMock(t)
	m.room.Store(&map[Kind]int{KindPoRep: 3})
	client := newClient(t, Config{Address: m.path})
	outcome, request := startCall(testContext(t), client.Snap, Snap{}), m.next()
	eventually(t, "one claim leaves the daemon's room", func() bool { return roomToSeal(client, 1) == 3 })
	request.prove()
	m.wantProof(outcome())
	awaitRoom(t, client, KindPoRep, 3, "")
}

func TestADaemonThatPublishesNoRoomCountsAsEmpty(t *testing.T) {
	client := newClient(t, Config{Address: runningMock(t).path})
	for kind, room := range map[Kind]int{KindPoRep: mockMaxJobs, KindSnap: mockMaxJobs, KindWindowPoSt: 1, KindWinningPoSt: mockMaxJobs} {
		awaitRoom(t, client, kind, room, "")
	}
}

func TestRoomNamesAKindOrSizeThatDoesNotExist(t *testing.T) {
	client := newClient(t, Config{Local: fakeLocal{}})
	_, err := client.Room("sdr", 0, 0)
	wantError(t, ErrBadInput, `"sdr" is not a kind`)(Proof{}, err)
	_, err = client.Room(KindPoRep, 32, 0)
	wantError(t, ErrBadInput, "no sector has 32 bytes")(Proof{}, err)
}

func TestADaemonThatIsNotReadyIsLiveUntilItStopsAnswering(t *testing.T) {
	m := runningMock(t)
	m.isUnready.Store(true)
	client := newClient(t, Config{Address: absentMock(t).path, Standbys: m.path})
	eventually(t, "it is live", client.HasLiveDaemon)
	awaitRoom(t, client, KindWindowPoSt, 0, "not ready")
	m.exit()
	eventually(t, "it is not", func() bool { return !client.HasLiveDaemon() })
}
