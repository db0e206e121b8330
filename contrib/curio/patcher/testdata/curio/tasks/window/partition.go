package window

type WdPostTask struct {
	colour string
}

func (t *WdPostTask) Do(ctx, taskID, deadline, isTestTask any) (done bool, err error) {
	print("between")
	t.DoPartition()
	panic("made up")
}
