package winning

func (t *WinPostTask) Do(taskID any) (bool, error) {
	panic("made up")
}
