package csidriver

import (
	"context"
	"errors"
	"path/filepath"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/unstick/unstick/mountutil"
)

// rpcError picks a gRPC code by the error's type, never by its text. The text
// goes on as it is: it names the path and who holds it, and the kubelet logs it.
func rpcError(err error) error {
	if _, hasCode := status.FromError(err); hasCode {
		return err
	}
	code := codes.Internal
	var busy *mountutil.BusyError
	var mountErr mountutil.MountError
	switch {
	case errors.Is(err, mountutil.ErrMismatch):
		code = codes.AlreadyExists
	case errors.As(err, &mountErr) && mountErr.Type == mountutil.GetDiskFormatFailed:
		code = codes.FailedPrecondition // the disk may hold data, and was not formatted
	case errors.As(err, &busy), errors.Is(err, syscall.ENOTEMPTY), errors.Is(err, syscall.EROFS):
		code = codes.FailedPrecondition // a retry helps only after somebody has acted
	case errors.Is(err, mountutil.ErrPending):
		code = codes.Aborted // CSI's "operation pending": the retry joins the same unmount
	case errors.Is(err, context.DeadlineExceeded):
		code = codes.DeadlineExceeded
	case errors.Is(err, context.Canceled):
		code = codes.Canceled
	}
	return status.Error(code, err.Error())
}

func missing(field string) error {
	return status.Errorf(codes.InvalidArgument, "the request has no %s", field)
}

func checkPath(field, path string) error {
	if !filepath.IsAbs(path) {
		return status.Errorf(codes.InvalidArgument, "the %s must be absolute, and is %q", field, path)
	}
	return nil
}
