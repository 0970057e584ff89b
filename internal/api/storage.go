package api

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"patchbay/internal/admin"
)

const backupType = "application/gzip"

func (r router) storageRoutes() {
	op := operation("backup", http.MethodPost, "/backup", "Send the store and the audit record as they are now, without the master key")
	op.Responses = map[string]*huma.Response{"200": {Description: "For `patchbay restore`.", Content: map[string]*huma.MediaType{backupType: {}}}}
	register(r, op, func(ctx context.Context, _ *struct{}) (*huma.StreamResponse, error) {
		return &huma.StreamResponse{Body: func(exchange huma.Context) {
			w := newLongReply(exchange)
			w.Header().Set("Content-Type", backupType)
			if err := r.admin.Backup(ctx, w); err != nil {
				r.breakOff(ctx, w, "cannot finish a backup", err)
			}
		}}, nil
	})
	route(r, operation("rotateKey", http.MethodPost, "/key/rotate", "Replace the master key"),
		func(ctx context.Context, in *struct{ Body admin.RotateRequest }) (admin.Rotation, error) {
			return r.admin.RotateKey(ctx, in.Body)
		})
}
