package wire

import (
	"encoding/hex"
	"os"
	"strings"
	"testing"
	"time"
)

func TestHelloIsTheFrameThatTheDaemonAnswers(t *testing.T) {
	golden, err := os.ReadFile("../../../testdata/hello.hex")
	if err != nil {
		t.Fatal(err)
	}
	line := "\ncall" + hex.EncodeToString(Call(1, 10*time.Second, 0, AppendString(AppendUint(nil, 1), "test"))) + "\n"
	if !strings.Contains(strings.ReplaceAll(string(golden), " ", ""), line) {
		t.Fatalf("testdata/hello.hex lacks %q", line)
	}
}

func TestNumbersGrowAtBincodesLimits(t *testing.T) {
	for value, want := range map[uint64]string{
		250: "fa", 251: "fbfb00", 1<<16 - 1: "fbffff", 1 << 16: "fc00000100", 1 << 32: "fd0000000001000000",
	} {
		if got := hex.EncodeToString(AppendUint(nil, value)); got != want {
			t.Errorf("%d gives %s, not %s", value, got, want)
		}
	}
}
