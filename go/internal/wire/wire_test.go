package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func golden(t testing.TB) map[string][]byte {
	text, err := os.ReadFile("../../../testdata/frames.hex")
	if err != nil {
		t.Fatal(err)
	}
	frames := map[string][]byte{}
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); len(words) > 0 && words[0] != "#" {
			if frames[words[0]], err = hex.DecodeString(strings.Join(words[1:], "")); err != nil {
				t.Fatal(err)
			}
		}
	}
	return frames
}

func frame(id uint64, timeLeft time.Duration, call Call) []byte {
	return append(call.Header(id, timeLeft), call.Arguments...)
}

func TestCallsAreTheGoldenFrames(t *testing.T) {
	request := Request{
		Kind: KindWindowPoSt, RegisteredProof: 13, SectorSize: 32 << 30, Miner: 65536, Sector: 1000,
		VanillaProofs: [][]byte{{1, 2}, {3}}, Randomness: []byte{4}, PartitionIndex: 5,
		CommROld: []byte{6}, CommRNew: []byte{7}, CommDNew: []byte{8},
	}
	for name, got := range map[string][]byte{
		"hello-call":  frame(1, 10*time.Second, Hello(Version{1, "test"})),
		"status-call": frame(250, 10*time.Second, Status()),
		"prove-call":  frame(251, 10*time.Second, Prove("é", request)),
		"kinds":       {byte(KindPoRep), byte(KindSnap), byte(KindWindowPoSt), byte(KindWinningPoSt)},
		"causes": {
			byte(CauseInput), byte(CauseParameters), byte(CauseDevice), byte(CauseBusy), byte(CauseCancelled),
			byte(CauseInternal), byte(CauseMemory), byte(CauseUnknownJob), byte(CauseStopping),
		},
	} {
		if want := golden(t)[name]; !bytes.Equal(got, want) {
			t.Errorf("%s is %x, not %x", name, got, want)
		}
	}
}

func TestGoldenAnswersAreReadWholeOrNotAtAll(t *testing.T) {
	proof := Proof{"j-1", []byte{0xaa, 0xbb}, map[string]uint64{"device": 900, "total": 70000}}
	for name, want := range map[string]Answer{
		"hello-answer":   {ID: 1, Method: MethodHello, Version: Version{1, "daemon"}},
		"status-answer":  {ID: 250, Method: MethodStatus, Status: []byte("{}")},
		"prove-answer":   {ID: 251, Method: MethodProve, Proof: proof},
		"failure-answer": {ID: 251, Method: MethodProve, Failure: &Failure{CauseBusy, "full"}},
		"refusal-answer": {ID: 251, Failure: &Failure{CauseInternal, "no"}},
	} {
		whole := golden(t)[name]
		if got, err := ReadAnswer(bytes.NewReader(whole)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives %+v, %v", name, got, err)
		}
		damaged := [][]byte{withLength(append(slices.Clone(whole), 0), 0)}
		for length := lengthBytes; length < len(whole); length++ {
			damaged = append(damaged, whole[:length], withLength(slices.Clone(whole[:length]), 0))
		}
		for _, frame := range damaged {
			if got, err := ReadAnswer(bytes.NewReader(frame)); err == nil {
				t.Errorf("%x gives %+v", frame, got)
			}
		}
	}
}

func TestNumbersGrowAtBincodesLimits(t *testing.T) {
	for value, want := range map[uint64]string{
		250: "fa", 251: "fbfb00", 1<<16 - 1: "fbffff", 1 << 16: "fc00000100", 1 << 32: "fd0000000001000000",
	} {
		in := decoder{rest: appendUint(nil, value)}
		if got := hex.EncodeToString(in.rest); got != want || in.uint() != value {
			t.Errorf("%d gives %s, not %s, or is not read back", value, got, want)
		}
	}
}

func TestAHeaderStaysWithinItsBounds(t *testing.T) {
	call := Status()
	if !bytes.Equal(call.Header(1, 1<<63-1), call.Header(1, MaxTimeLeft)) || !bytes.Equal(call.Header(1, -1), call.Header(1, 0)) {
		t.Error("the time left is not clamped")
	}
	if longest := len(call.Header(1<<64-1, MaxTimeLeft-1)) - lengthBytes; longest > call.Size() {
		t.Errorf("a header of %d bytes counts as %d", longest, call.Size())
	}
}

// Whatever is accepted holds no more than the frame did, and means the same when written again.
// Run it with -fuzztime 200000x -fuzzminimizetime 100x: by default, minimising takes all the time.
func FuzzReadAnswer(f *testing.F) {
	for _, frame := range golden(f) {
		f.Add(frame)
	}
	f.Add([]byte("\xff\xff\xff\xff"))
	f.Add([]byte("\x00\x00\x00\x0f\x01\x00\x02\x00\x00\x00\xfd\xff\xff\xff\xff\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, input []byte) {
		from := bytes.NewReader(input)
		answer, err := ReadAnswer(from)
		if err != nil {
			return
		}
		used, again := len(input)-from.Len(), encode(answer)
		if used != lengthBytes+int(binary.BigEndian.Uint32(input)) || len(again) > used {
			t.Fatalf("%d bytes gave %+v", used, answer)
		}
		if second, err := ReadAnswer(bytes.NewReader(again)); err != nil || !reflect.DeepEqual(second, answer) {
			t.Fatalf("%+v became %+v, %v", answer, second, err)
		}
	})
}

func encode(answer Answer) []byte {
	to := appendUint(make([]byte, lengthBytes), answer.ID)
	switch {
	case answer.Failure != nil && answer.Method == 0:
		to = appendBytes(append(to, 1, 0), []byte(answer.Failure.Message))
	case answer.Failure != nil:
		to = appendBytes(appendUint(append(to, 0, byte(answer.Method), 1), uint64(answer.Failure.Cause)), []byte(answer.Failure.Message))
	case answer.Method == MethodHello:
		to = append(append(to, 0, 0), Hello(answer.Version).Arguments...)
	case answer.Method == MethodStatus:
		to = appendBytes(append(to, 0, 1), answer.Status)
	default:
		to = appendBytes(appendBytes(append(to, 0, byte(answer.Method), 0), []byte(answer.Proof.JobID)), answer.Proof.Bytes)
		to = appendUint(to, uint64(len(answer.Proof.Micros)))
		for _, stage := range slices.Sorted(maps.Keys(answer.Proof.Micros)) {
			to = appendUint(appendBytes(to, []byte(stage)), answer.Proof.Micros[stage])
		}
	}
	return withLength(to, 0)
}
