package outrigger

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

func certificates(t *testing.T) (daemon, client string) {
	folder := t.TempDir()
	_, err := run("../contrib/make-certificates.sh", folder, "127.0.0.1")
	check(t, err)
	return filepath.Join(folder, "daemon"), filepath.Join(folder, "client")
}

func TestMutualTLSLetsOnlyItsOwnClientIn(t *testing.T) {
	daemons, ours := certificates(t)
	_, strangers := certificates(t)
	d := absentDaemon(t, "wpost-2k")
	d.listen, d.config = "127.0.0.1:0", fmt.Sprintf("daemon.tls = %q", daemons)
	check(t, d.start())

	request, verify := sample[WindowPoSt](t, "wpost-2k", 1)
	verify(newClient(t, Config{Address: d.address(), TLSFolder: ours}).WindowPoSt(testContext(t), request))
	byName := Config{Address: d.address(), TLSFolder: ours, TLSName: "outrigger", Grace: -1}
	status(t, newClient(t, byName))
	byName.TLSName = "another"
	wantError(t, ErrUnavailable, "not another")(newClient(t, byName).Snap(testContext(t), Snap{}))
	for folder, words := range map[string]string{"": "wants TLS, and TLSFolder is not set", strangers: "unknown authority"} {
		client := newClient(t, Config{Address: d.address(), TLSFolder: folder, Grace: -1})
		wantError(t, ErrUnavailable, words)(client.Snap(testContext(t), Snap{}))
	}
	if _, err := New(Config{Address: d.address(), TLSFolder: t.TempDir()}); err == nil || !strings.Contains(err.Error(), "ca.pem") {
		t.Errorf("an empty folder gives %v", err)
	}
}
