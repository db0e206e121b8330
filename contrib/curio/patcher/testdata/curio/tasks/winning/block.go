package winning

func (t *WinPostTask) Do(taskID any) (bool, error) {
	{
		t.api.MinerCreateBlock()
	}
	panic("made up")
}
