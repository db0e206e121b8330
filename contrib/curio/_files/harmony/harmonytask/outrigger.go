package harmonytask

// ReconsiderWork has the scheduler go through the unclaimed tasks that it knows of. It would otherwise not see
// that a task type has gained room until its next event, or its poll of the database half a minute later.
func (e *TaskEngine) ReconsiderWork() {
	select {
	case e.schedulerChannel <- schedulerEvent{Source: schedulerSourceInitialPoll}:
	case <-e.cfg.ctx.Done():
	}
}

// Excuse marks a running task as preempted, so that it goes back to the cluster without spending an attempt.
func (e *TaskEngine) Excuse(taskType string, id TaskID) {
	if handle, isRunning := e.taskMap[taskType].running.Get(int64(id)); isRunning {
		handle.Preempt()
	}
}
